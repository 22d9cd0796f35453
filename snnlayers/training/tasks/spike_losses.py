"""Losses on what spiking outputs do over time."""

import math
from functools import partial
from typing import Any

from ... import checks
from .losses import (
    accuracy,
    logit_cross_entropy,
    softmax,
    squared_error,
    surprise,
)
from .rows import TracedOutput, as_rows, count_samples, elementwise, over_time


def count_loss(spikes: Any, labels: Any) -> tuple[Any, float]:
    """The cross-entropy with each neuron's spike count as its logit, and its gradient."""
    return _on_reduced("sum", logit_cross_entropy, spikes, labels)


def peak_loss(voltages: Any, labels: Any) -> tuple[Any, float]:
    """The cross-entropy with each neuron's highest voltage as its logit, and its gradient."""
    return _on_reduced("max", logit_cross_entropy, voltages, labels)


def rate_loss(spikes: Any, labels: Any, on: float = 0.3, off: float = 0.02) -> tuple[Any, float]:
    """The mean squared error from `on` spikes per step for the right neuron, and else `off`."""
    checks.positive("on - off", on - checks.non_negative("off", off))

    def compare(rates: Any, labels: Any) -> tuple[Any, float]:
        rows = as_rows(rates, labels)
        return squared_error(rows._replace(truths=off + (on - off) * rows.truths))

    return _on_reduced("mean", compare, spikes, labels)


def first_spike_loss(times: Any, labels: Any, scale: float = 0.5) -> tuple[Any, float]:
    """The cross-entropy of `softmax(-times / scale)`, and its gradient by the times in ms.

    The right neuron should fire first, by a few times `scale`. As the loss would be as happy with
    every neuron silent, `0.003 * time / scale` of that neuron is added.
    """
    rows = as_rows(times, labels)
    logits = -rows.guesses / checks.positive("scale", scale)
    chances, haste = softmax(logits), 0.003 * rows.truths
    loss = rows.mean(rows.truths * surprise(chances) - haste * logits)
    return rows.gradient((haste + rows.truths - chances) / scale), loss


def van_rossum_loss(
    spikes: Any, targets: Any, tau: float = 5.0, dt: float = 1.0
) -> tuple[Any, float]:
    """The squared distance of van Rossum (2001) between spike trains, and its gradient.

    It is a mean over samples and neurons. A missing spike costs a half, and one that is `d` ms off
    costs `1 - exp(-d / tau)`. `fit` fills in the model's `dt`.
    """
    decay = math.exp(-checks.positive("dt", dt) / checks.positive("tau", tau))
    rows = as_rows(spikes, targets)
    errors = rows.weighted(rows.guesses - rows.truths)
    blurred = elementwise(partial(_blurred, decay), rows.restore(errors))
    n_samples = count_samples(spikes)
    slopes = as_rows(blurred, targets).guesses / errors.shape[1] / (n_samples + (n_samples == 0))
    loss = (errors * slopes).sum() / 2
    return rows.restore(rows.weighted(slopes)), loss if rows.is_traced else float(loss)


def _blurred(decay: float, xp: Any, trains: Any) -> Any:
    """`sum_s trains[s] * decay ** |t - s|`, by doubling the reach of two one-sided sums."""
    if trains.ndim != 3:
        raise ValueError(f"spike trains must be (batch, time, neurons); got shape {trains.shape}")
    past = future = trains
    for lag in (2**power for power in range((trains.shape[1] - 1).bit_length())):
        past = past + decay**lag * xp.pad(past[:, :-lag], ((0, 0), (lag, 0), (0, 0)))
        future = future + decay**lag * xp.pad(future[:, lag:], ((0, 0), (0, lag), (0, 0)))
    return past + future - trains


def first_spike_accuracy(times: Any, labels: Any) -> float:
    return accuracy(elementwise(lambda xp, times: -times, times), labels)


def count_accuracy(spikes: Any, labels: Any) -> float:
    return accuracy(over_time("sum", spikes, needs_gradient=False)[0], labels)


def peak_accuracy(voltages: Any, labels: Any) -> float:
    return accuracy(over_time("max", voltages, needs_gradient=False)[0], labels)


def _on_reduced(how: str, loss: Any, outputs: Any, labels: Any) -> tuple[Any, float]:
    reduced, backprop = over_time(how, outputs)
    if (reduced.data if isinstance(reduced, TracedOutput) else reduced).shape[-1] == 1:
        raise ValueError("a loss on classes needs a neuron for each of at least two; got one")
    gradient, value = loss(reduced, labels)
    return backprop(gradient), value
