"""What a `SpikingLayer` computes."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from .. import core, kernels
from ..bridge.quantities import Delay, Mask, Quantity, Statistic
from ..bridge.storage import storable
from ..core.circuit import project, split_params, split_state
from ..core.limits import check_delay
from ..core.normalization import fold_normalization, normalize_batch
from ..core.types import Lengths, Params, State
from .neuron_parts import NEEDS_TAU_SYN, NeuronKind
from .synapse_parts import SynapseProgram

_DEFAULT_STEPS = 25


@storable
@dataclass(frozen=True, kw_only=True)
class SpikingProgram(SynapseProgram):
    ranks: ClassVar[tuple[int, ...]] = (2, 3)
    neuron: NeuronKind
    n_steps: int | None
    recurrent: bool
    normalize: bool
    delay_rec_range: tuple[float, float] | None = None
    masked_rec: bool = False
    checkpoint: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.delay_rec_range and self.delay_rec_range[0] < self.dt * (1 - 1e-6):
            raise ValueError(
                f"recurrent_delay must be at least dt={self.dt:g} ms; got {self.delay_rec_range}"
            )
        check_delay("recurrent_delay", self.circuit.max_delay_rec, self.dt)
        if self.is_timed and "tau_syn" not in self.neuron.settings:
            raise ValueError(NEEDS_TAU_SYN)
        if self.is_timed and self.normalize:
            raise ValueError('normalize must be False with gradient="spike_time"')

    @property
    def is_timed(self) -> bool:
        return self.neuron.is_timed

    @property
    def circuit(self) -> core.Circuit:
        longest = self.delay_rec_range[1] if self.delay_rec_range else 0.0
        return replace(super().circuit, neuron=self.neuron.dynamics, max_delay_rec=longest)

    def check_differentiable(self, x: Any) -> None:
        if self.is_timed and x.ndim == 2:
            raise ValueError(
                'gradient="spike_time" needs (batch, time, features) input: a 2-D batch gives '
                "rates, which moving a spike does not change"
            )

    def describe_quantities(self) -> dict[str, Quantity]:
        quantities = super().describe_quantities() | self.neuron.quantities(self.dt)
        if self.recurrent:
            quantities["W_rec"] = Quantity(("nO", "nO"))
        if self.recurrent and self.masked_rec:
            quantities["mask_rec"] = Mask(("nO", "nO"))
        if self.delay_rec_range:
            dims = ("nO", "nO") if self.per == "synapse" else ("nO",)
            quantities["delay_rec"] = Delay(dims, self.learn_delays, *self.delay_rec_range, self.dt)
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
            y, state = kernels.simulate(self.circuit, params, state, x, lengths, self.checkpoint)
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

        if x.ndim == 2 and lengths is not None:
            lengths = lengths * (self.n_steps or _DEFAULT_STEPS)
        after: State = {}
        (synapses, others), (synapse_state, neuron_state) = split_params(params), split_state(state)
        if x.ndim == 2 and not self.has_delays:
            current = hold(project(x, params["W"]) + params["b"][None])
        else:
            circuit = replace(self.circuit, neuron=None)
            current, after = kernels.simulate(circuit, synapses, synapse_state, hold(x), lengths)
        if by_batch:
            current, after["statistics"] = normalize_batch(params, current, lengths)
        y, neuron_state = kernels.simulate(
            self.circuit, others, neuron_state, current, lengths, self.checkpoint
        )
        return y, after | neuron_state


def _drop(y: Array, rate: Array, key: Array) -> Array:
    keep = jax.random.uniform(key, (y.shape[0], y.shape[-1]), y.dtype) >= rate
    return y * jnp.expand_dims(keep / (1 - rate), tuple(range(1, y.ndim - 1)))
