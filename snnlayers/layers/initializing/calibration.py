"""Scaling a new layer's weights until it fires at a chosen rate."""

import math
from collections.abc import Callable

from thinc.api import Model

from ...bridge.adapter import predict_alone
from ...bridge.batches.sequences import Batch, unpack
from ...bridge.values import get_value, is_given, write_value

_LEAST_GAIN, _MOST_GAIN = 2.0**-18, 2.0**6
_TRIALS = 10


def calibrate(model: Model, sample: Batch, names: list[str], rate: float) -> None:
    """Multiply the values `names` by the gain at which `sample` gives `rate` spikes per step.

    It runs the layer itself, so it holds for any neuron, step size and kind of input. Values
    that were given stay as they are. If the first was, the others alone must not make up the rate.
    """
    if is_given(model, names[0]):
        return
    start = {name: get_value(model, name) for name in names if not is_given(model, name)}
    X = sample.repack(sample.data)

    def rate_at(gain: float) -> float:
        for name, value in start.items():
            write_value(model, name, value * gain)
        spikes = unpack(predict_alone(model, X))
        return float(spikes.valid_rows(spikes.data).mean())

    # A long refractory period, or a very sparse sample, may put the rate out of reach.
    scale_until(rate_at, min(rate, rate_at(_MOST_GAIN) / 2))


def scale_until(measure: Callable[[float], float], goal: float) -> None:
    """Call `measure`, which grows with its gain, until the last call comes near `goal`."""
    low, high, gain = _LEAST_GAIN, _MOST_GAIN, 1.0
    for _ in range(_TRIALS):
        reached = measure(gain)
        if abs(reached - goal) <= 0.15 * goal:
            return
        low, high = (gain, high) if reached < goal else (low, gain)
        gain = math.sqrt(low * high)
    measure(high)
