from dataclasses import dataclass, replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from thinc.api import Model, registry

from .. import checks, core, kernels
from ..bridge import temporal
from ..bridge.quantities import Quantity, Statistic
from ..bridge.storage import storable
from ..bridge.values import get_value, set_value
from ..core.circuit import project
from ..core.normalization import fold_normalization, normalize_batch
from ..core.types import Lengths, Params, State
from .calibration import calibrate
from .lif import LIF
from .neuron_parts import NeuronKind, NeuronProgram, init_settings
from .synapse_parts import SynapseProgram, init_synapses, read_sample

_DEFAULT_WIDTH = 128
_DEFAULT_STEPS = 25
_SPIKES_PER_MS = 0.06
_HELD_SPIKES_PER_MS = 0.15  # a rate over few steps needs more spikes to carry a value
_FEEDBACK_SHARE = 0.25  # of the input's current, at first
_SYNAPSES = ("W", "b", "delay")


@registry.layers("snnlayers.SpikingLayer.v1")
def SpikingLayer(
    nO: int | None = None,
    nI: int | None = None,
    *,
    neuron: Model | None = None,
    n_steps: int | None = None,
    max_delay: float = 0.0,
    recurrent: bool = False,
    dropout: float | None = None,
    normalize: bool = False,
    dt: float = 1.0,
) -> Model:
    """Synapses, then neurons, run as one.

    A sequence (batch, time, nI) gives spike trains (batch, time, nO). A batch (batch, nI) is held
    for `n_steps` steps and gives firing rates (batch, nO), so it can stand where a `Relu` can.

    Args:
        nO: The number of neurons, 128 if left out.
        neuron: A neuron layer to copy the equations and settings of, `LIF()` if left out.
        n_steps: How long a 2-D batch is held, 25 steps if left out.
        max_delay: Above 0, every synapse learns a delay of up to this many ms.
        recurrent: Add `W_rec` (nO, nO), through which spikes come back one step later.
        dropout: The share of neurons whose output is dropped in training, drawn once per sample.
        normalize: Batch normalisation of the synaptic input.
    """
    neuron = LIF() if neuron is None else _checked_neuron(neuron)
    program = SpikingProgram(
        neuron=neuron.attrs["program"].neuron,
        n_steps=checks.optional_count("n_steps", n_steps),
        max_delay=max_delay,
        recurrent=bool(recurrent),
        normalize=bool(normalize),
        dt=dt,
    )
    settings = {name: get_value(neuron, name) for name in program.neuron.settings}
    if "refractory" in settings:  # not yet snapped to the neuron's own steps
        settings["refractory"] = neuron.attrs["fixed"]["refractory"]
    dims = {"nO": _DEFAULT_WIDTH if nO is None else nO, "nI": nI}
    model = temporal.temporal_layer("SpikingLayer", program, init=init, dims=dims, fixed=settings)
    if dropout is not None:
        model.attrs["dropout_rate"] = checks.fraction("dropout", dropout)
    return model


def _checked_neuron(neuron: Any) -> Model:
    if not isinstance(getattr(neuron, "attrs", {}).get("program"), NeuronProgram):
        found = getattr(neuron, "name", neuron)
        raise ValueError(f"neuron must be a neuron layer, such as LIF(); got {found!r}")
    if neuron._func is not temporal.forward:
        raise ValueError(
            "neuron must not be timed or wrapped, since it runs as part of the SpikingLayer; "
            'time that instead: SpikingLayer(...) @ "name"'
        )
    return neuron


@storable
@dataclass(frozen=True, kw_only=True)
class SpikingProgram(SynapseProgram):
    ranks: ClassVar[tuple[int, ...]] = (2, 3)
    neuron: NeuronKind
    n_steps: int | None
    recurrent: bool
    normalize: bool

    @property
    def circuit(self) -> core.Circuit:
        return core.Circuit(self.neuron.dynamics, self.max_delay, self.dt)

    def describe_quantities(self) -> dict[str, Quantity]:
        quantities = super().describe_quantities() | self.neuron.quantities(self.dt)
        if self.recurrent:
            quantities["W_rec"] = Quantity(("nO", "nO"))
        if self.normalize:
            quantities |= dict.fromkeys(("norm_gain", "norm_shift"), Quantity(("nO",)))
            quantities |= dict.fromkeys(("running_mean", "running_variance"), Statistic(("nO",)))
        return quantities

    def apply(
        self, params: Params, state: State, x: Array, lengths: Lengths, key: Array | None
    ) -> tuple[Array, State]:
        by_batch = self.normalize and key is not None
        if by_batch:  # the bias cancels, and rounding noise in its gradient would set it adrift
            params = params | {"b": jax.lax.stop_gradient(params["b"])}
        elif self.normalize:
            params = params | fold_normalization(params)

        if x.ndim == 3 and not by_batch:
            y, state = super().apply(params, state, x, lengths, key)
        else:
            y, state = self._in_two_stages(params, state, x, lengths, by_batch)
        if x.ndim == 2:
            y = y.mean(axis=1)
        if key is not None and "dropout_rate" in params:
            y = _drop(y, params["dropout_rate"], key)
        return y, state

    def _in_two_stages(
        self, params: Params, state: State, x: Array, lengths: Lengths, by_batch: bool
    ) -> tuple[Array, State]:
        """Work out the current apart from the neurons, to hold or to normalise it."""

        def hold(values: Array) -> Array:
            if values.ndim == 3:
                return values
            return jnp.repeat(values[:, None], self.n_steps or _DEFAULT_STEPS, axis=1)

        after: State = {}
        if x.ndim == 2 and not self.has_delays:
            current = hold(project(x, params["W"]) + params["b"][None])
        else:
            synapses = {name: params[name] for name in _SYNAPSES if name in params}
            circuit = replace(self.circuit, neuron=None)
            current, after = kernels.simulate(circuit, synapses, state, hold(x), lengths)
        if by_batch:
            current, after["statistics"] = normalize_batch(params, current, lengths)
        others = {name: value for name, value in params.items() if name not in _SYNAPSES}
        y, neuron_state = kernels.simulate(self.circuit, others, state, current, lengths)
        return y, after | neuron_state


def _drop(y: Array, rate: Array, key: Array) -> Array:
    keep = jax.random.uniform(key, (y.shape[0], y.shape[-1]), y.dtype) >= rate
    return y * jnp.expand_dims(keep / (1 - rate), tuple(range(1, y.ndim - 1)))


def init(model: Model, X: Any = None, Y: Any = None) -> None:
    program: SpikingProgram = model.attrs["program"]
    sample = read_sample(model, X, assumed_rank=3 if program.n_steps is None else 2)
    init_settings(model)
    fires = "threshold" in program.quantities
    drive = 0.5 * float(get_value(model, "threshold").mean()) if fires else 0.5
    rate = (_SPIKES_PER_MS if sample.data.ndim == 3 else _HELD_SPIKES_PER_MS) * min(program.dt, 1)
    currents = init_synapses(model, sample, drive)

    scaled = ["W"]
    if program.normalize:
        scaled = ["norm_gain"]
        set_value(model, "norm_gain", drive)
        set_value(model, "norm_shift", 0)
        varies = currents.std(axis=0) > 1e-3 * drive  # a sample of one held row does not
        set_value(model, "running_mean", np.where(varies, currents.mean(axis=0), 0))
        set_value(model, "running_variance", np.where(varies, currents.var(axis=0), drive**2))
    if program.recurrent:
        width = model.get_dim("nO")
        spread = _FEEDBACK_SHARE * drive / np.sqrt(max(width * _SPIKES_PER_MS, 1))
        set_value(model, "W_rec", np.random.normal(0, spread if fires else 0, (width, width)))
        scaled.append("W_rec")
    if fires:
        calibrate(model, sample, scaled, rate)
