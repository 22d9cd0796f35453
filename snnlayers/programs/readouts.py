"""The programs that turn a sequence into one row for each sample."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ..core.neurons.base import THRESHOLD
from ..core.neurons.leaky import LeakyIntegrator
from ..core.neurons.spike_times import first_crossing
from ..core.quantities import Quantity
from ..core.signals.reductions import reduce_steps
from ..core.types import Frame, Lengths, Signal, Values
from .base import LayerProgram, Options, Result, last_activation
from .ensembles import NeuronKind, SynapseProgram


@dataclass(frozen=True, kw_only=True)
class ReadoutProgram(SynapseProgram):
    reduce: str | None
    normalize_outputs: bool
    neuron: NeuronKind = NeuronKind(LeakyIntegrator(), ("tau_mem",))  # noqa: RUF009 (it is frozen)

    @property
    def keeps_time(self) -> bool:
        return self.reduce is None

    @property
    def has_softmax(self) -> bool:
        return self.normalize_outputs or (self.reduce or "").startswith("softmax")

    def apply(
        self,
        params: Values,
        state: Any,
        x: Array,
        lengths: Lengths,
        key: Array | None,
        options: Options,
    ) -> Result:
        share = jnp.broadcast_to(-jnp.expm1(-self.dt / params["tau_mem"]), params["b"].shape)
        scaled = {"W": params["W"] * share[:, None], "b": params["b"] * share}
        result = super().apply(params | scaled, state, x, lengths, key, options)
        y = result.y if self.reduce is None else _reduced(self.reduce, result.y, lengths, options)
        return result._replace(
            y=last_activation(jax.nn.softmax, y, options) if self.normalize_outputs else y
        )


@dataclass(frozen=True, kw_only=True)
class FirstSpikeProgram(SynapseProgram):
    # Until its first spike, a LIF neuron is a leaky integrator.
    neuron: NeuronKind = NeuronKind(LeakyIntegrator(), ("tau_mem", "tau_syn"))  # noqa: RUF009
    keeps_time = False
    spike_time = True

    def describe_quantities(self) -> dict[str, Quantity]:
        return super().describe_quantities() | {"threshold": replace(THRESHOLD, learned=False)}

    def apply(
        self,
        params: Values,
        state: Any,
        x: Array,
        lengths: Lengths,
        key: Array | None,
        options: Options,
    ) -> Result:
        result = super().apply(params, state, x, lengths, key, options)
        threshold, overdue = (
            jnp.broadcast_to(value, (1, result.y.shape[-1]))
            for value in (params["threshold"], params["tau_syn"] / self.dt)
        )
        return result._replace(y=first_crossing(result.y, threshold, lengths, overdue) * self.dt)


@dataclass(frozen=True, kw_only=True)
class ReduceProgram(LayerProgram):
    how: str
    keeps_time = False

    def apply(
        self,
        params: Values,
        state: Any,
        x: Array,
        lengths: Lengths,
        key: Array | None,
        options: Options,
    ) -> Result:
        return Result(_reduced(self.how, x.astype(jnp.float32), lengths, options))


def _reduced(how: str, x: Signal, lengths: Lengths, options: Options) -> Frame:
    if options.in_chunks and how == "softmax_votes":  # unscaled, the chunks' logits add up
        how = "softmax_sum"
    return reduce_steps(how, x, lengths)
