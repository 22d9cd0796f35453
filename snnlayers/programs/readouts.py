"""The programs that turn a sequence into one row for each sample."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ..core.masking import keep_ended
from ..core.neurons.base import THRESHOLD
from ..core.neurons.leaky import LeakyIntegrator
from ..core.neurons.spike_times import first_crossing
from ..core.quantities import Quantity
from ..core.signals.reductions import Seen, reduce_further, reduce_steps
from ..core.types import Lengths, Values
from .base import LayerProgram, Options, Result, last_activation
from .ensembles import NeuronKind, SynapseProgram


class Cumulative(NamedTuple):
    """The state of a reduction that covers the earlier chunks too."""

    own: Any
    seen: Seen


@dataclass(frozen=True, kw_only=True)
class _Reducing(LayerProgram):
    def restarted(self, params: Values, state: Any, x: Array, samples: Array) -> Any:
        own, seen = _split(state)
        own = super().restarted(params, own, x, samples)
        if seen is None:
            return own
        return Cumulative(own, keep_ended(samples, jax.tree.map(jnp.zeros_like, seen), seen))


@dataclass(frozen=True, kw_only=True)
class ReadoutProgram(_Reducing, SynapseProgram):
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
        state, seen = _split(state)
        result = super().apply(params | scaled, state, x, lengths, key, options)
        if self.reduce is not None:
            result = _reduced(self.reduce, seen, result, lengths, options)
        if not self.normalize_outputs:
            return result
        return result._replace(y=last_activation(jax.nn.softmax, result.y, options))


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
class ReduceProgram(_Reducing):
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
        steps = Result(x.astype(jnp.float32))
        return _reduced(self.how, _split(state)[1], steps, lengths, options)


def _split(state: Any) -> tuple[Any, Seen | None]:
    return state if isinstance(state, Cumulative) else (state, None)


def _reduced(
    how: str, seen: Seen | None, steps: Result, lengths: Lengths, options: Options
) -> Result:
    if options.cumulative:
        y, seen = reduce_further(how, seen, steps.y, lengths)
        return steps._replace(y=y, state=Cumulative(steps.state, seen))
    if options.in_chunks and how == "softmax_votes":  # unscaled, the chunks' logits add up
        how = "softmax_sum"
    return steps._replace(y=reduce_steps(how, steps.y, lengths))
