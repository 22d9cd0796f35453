from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from thinc.api import Model, registry

from .. import core
from ..bridge import temporal
from ..bridge.storage import storable
from ..bridge.values import get_value, is_given, start_value
from ..core.spike_times import first_crossing
from ..core.types import Lengths, Params, State
from .calibration import scale_until
from .neuron_parts import NeuronKind, init_settings
from .synapse_parts import IntegratorProgram, infer_outputs, init_synapses, read_sample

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
    return temporal.temporal_layer(
        "FirstSpikeReadout", program, init=init, dims=dims, fixed=settings
    )


@storable
@dataclass(frozen=True, kw_only=True)
class FirstSpikeProgram(IntegratorProgram):
    # Until its first spike, a LIF neuron is a leaky integrator.
    neuron = NeuronKind(core.LeakyIntegrator(), ("tau_mem", "tau_syn", "threshold"))
    keeps_time = False

    @property
    def is_timed(self) -> bool:
        return True

    def apply(
        self, params: Params, state: State, x: Array, lengths: Lengths, key: Array | None
    ) -> tuple[Array, State]:
        voltage, state = super().apply(params, state, x, lengths, key)
        threshold, overdue = (
            jnp.broadcast_to(value, (1, voltage.shape[-1]))
            for value in (params["threshold"], params["tau_syn"] / self.dt)
        )
        return first_crossing(voltage, threshold, lengths, overdue) * self.dt, state


def init(model: Model, X: Any = None, Y: Any = None) -> None:
    sample = read_sample(model, X)
    infer_outputs(model, Y)
    init_settings(model)
    init_synapses(model, sample, 0.5)
    if is_given(model, "W"):
        return
    weight, X = get_value(model, "W"), sample.repack(sample.data)
    n_steps = sample.data.shape[1] if sample.lengths is None else sample.lengths[:, None]

    def firing_share(gain: float) -> float:
        start_value(model, "W", weight * gain)
        times, _ = temporal.forward(model, X, is_train=False)
        return float(np.mean(times < n_steps * model.attrs["program"].dt))

    scale_until(firing_share, _FIRING_SHARE)
