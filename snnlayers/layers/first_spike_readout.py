from typing import Any

import numpy as np
from thinc.api import Model, registry

from ..bridge.adapter import own_layer, predict_alone
from ..bridge.models.structure import program_of
from ..bridge.values import get_value, is_given, start_value
from ..programs.readouts import FirstSpikeProgram
from .initializing.calibration import scale_until
from .initializing.synapses import infer_outputs, init_synapses, read_sample
from .neurons.building import init_settings

_FIRING_SHARE = 0.7


@registry.layers("snnlayers.FirstSpikeReadout.v1")
def FirstSpikeReadout(
    nO: int | None = None,
    nI: int | None = None,
    *,
    tau_mem: Any = 10.0,
    tau_syn: Any = 5.0,
    threshold: Any = 1.0,
    max_delay: float = 0.0,
    dt: float = 1.0,
) -> Model:
    """Synapses and `LIF` neurons, read by when each first fires: (batch, time, nI) to (batch, nO).

    The output is in ms, and places the crossing between its two steps. The earliest neuron wins:
    `fit` trains it with `first_spike_loss`, and `evaluate` scores it so.

    A neuron that stays silent gets a time after the sample's end, the later the further its voltage
    stays from the threshold. So it still has a gradient, and can learn to fire.
    """
    program = FirstSpikeProgram(max_delay=max_delay, dt=dt)
    settings = {"tau_mem": tau_mem, "tau_syn": tau_syn, "threshold": threshold}
    dims = {"nO": nO, "nI": nI}
    return own_layer("FirstSpikeReadout", program, init=init, dims=dims, fixed=settings)


def init(model: Model, X: Any = None, Y: Any = None) -> None:
    sample = read_sample(model, X)
    infer_outputs(model, Y)
    init_settings(model)
    init_synapses(model, X, sample, 0.5)
    if is_given(model, "W"):
        return
    weight, X = get_value(model, "W"), sample.repack(sample.data)
    n_steps = sample.data.shape[1] if sample.lengths is None else sample.lengths[:, None]

    def firing_share(gain: float) -> float:
        start_value(model, "W", weight * gain)
        times = predict_alone(model, X)
        return float(np.mean(times < n_steps * program_of(model).dt))

    scale_until(firing_share, _FIRING_SHARE)
