"""What a `SpikingLayer` computes."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ..core.ensemble import rows_of, run_neurons, run_synapses
from ..core.limits import check_delay
from ..core.neurons.held import held_rates
from ..core.quantities import Quantity, Statistic
from ..core.signals.normalization import fold_normalization, normalize_batch, normalize_by_running
from ..core.synapses.base import Synapses
from ..core.synapses.dense import Dense, project
from ..core.types import Lengths, Values
from .base import Options, Result
from .ensembles import (
    NEEDS_TAU_SYN,
    STANDARDIZATION,
    NeuronKind,
    SynapseProgram,
    quantities_of,
    simulator,
)

NEEDS_FEEDBACK = "needs feedback: give recurrent=True or a recurrent_delay"
_DEFAULT_STEPS = 25
_MOST_HELD_STEPS = 10_000  # more may be a mistake, which the check of memory then finds
NORMALIZATION: dict[str, Quantity] = dict.fromkeys(("norm_gain", "norm_shift"), Quantity(("nO",)))
NORMALIZATION |= dict.fromkeys(("running_mean", "running_variance"), Statistic(("nO",)))


@dataclass(frozen=True, kw_only=True)
class SpikingProgram(SynapseProgram):
    ranks = (2, 3)

    neuron: NeuronKind
    n_steps: int | None
    recurrent: bool
    normalize: bool
    recurrent_delay: tuple[float, float] | None = None
    masked_feedback: bool = False
    recurrent_dropout: float = 0.0
    checkpoint: bool = False
    own_synapses: Synapses | None = None
    own_feedback: Synapses | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.recurrent_delay is not None:
            if self.recurrent_delay[0] < self.dt * (1 - 1e-6):
                raise ValueError(
                    f"recurrent_delay must be at least dt={self.dt:g} ms; "
                    f"got {self.recurrent_delay}"
                )
            check_delay("recurrent_delay", self.recurrent_delay[1], self.dt)
        if self.spike_time and "tau_syn" not in self.neuron.settings:
            raise ValueError(NEEDS_TAU_SYN)
        if self.recurrent_dropout and not self.recurrent:
            raise ValueError(f"recurrent_dropout {NEEDS_FEEDBACK}")
        if self.spike_time and self.normalize:
            raise ValueError('normalize must be False with gradient="spike_time"')
        names = ["b", *self.synapses.values()._fields, *self.neuron.settings, *NORMALIZATION]
        names += STANDARDIZATION
        names += [] if self.feedback is None else quantities_of(self.feedback, False, "_rec")
        for name in Counter(names) - Counter(set(names)):
            raise ValueError(
                f"two of the layer's values are named {name!r}; rename one of your own"
            )

    @property
    def synapses(self) -> Synapses:
        return super().synapses if self.own_synapses is None else self._in_step(self.own_synapses)

    @property
    def feedback(self) -> Synapses | None:
        if self.own_feedback is not None:
            return self._in_step(self.own_feedback)
        if self.recurrent_delay is not None:
            return self.delayed(*self.recurrent_delay)
        return Dense() if self.recurrent else None

    def _in_step(self, synapses: Synapses) -> Synapses:
        return replace(synapses, dt=self.dt, spike_time=self.spike_time)

    def check_differentiable(self, x: Any) -> None:
        if self.spike_time and x.ndim == 2:
            raise ValueError(
                'gradient="spike_time" needs (batch, time, features) input: a 2-D batch gives '
                "rates, which moving a spike does not change"
            )

    def describe_quantities(self) -> dict[str, Quantity]:
        quantities = super().describe_quantities()
        if self.feedback is not None:
            quantities |= quantities_of(self.feedback, self.masked_feedback, "_rec")
        return quantities | (NORMALIZATION if self.normalize else {})

    @property
    def draws_in_training(self) -> bool:
        return self.recurrent_dropout > 0

    def dropout_shape(self, y: Array) -> tuple[int, ...]:
        """A neuron is dropped for a whole sample."""
        return len(y), *[1] * (y.ndim - 2), y.shape[-1]

    def apply(
        self,
        params: Values,
        state: Any,
        x: Array,
        lengths: Lengths,
        key: Array | None,
        options: Options,
    ) -> Result:
        if options.train and self.recurrent_dropout:
            assert key is not None
            keep, weight = 1 - self.recurrent_dropout, params["W_rec"]
            kept = jax.random.uniform(jax.random.fold_in(key, 0), weight.shape, jnp.float32) < keep
            params = params | {"W_rec": weight * kept / keep}
        # Only the built-in synapses are known to be linear in their `W`.
        is_folded = self.normalize and not options.train and self.own_synapses is None
        if is_folded:
            params = params | fold_normalization(params)
        elif self.normalize and options.train:
            # The bias cancels, and rounding noise in its gradient would set it adrift.
            params = params | {"b": jax.lax.stop_gradient(params["b"])}
        run, parts = simulator(options, self.checkpoint), (self.ensemble, self.bind(params))
        normalizes = self.normalize and not is_folded
        if x.ndim == 3 and not normalizes:
            return self.result_of(run(*parts, state, x, lengths), options)

        n_steps = self.n_steps or _DEFAULT_STEPS
        steps = lengths * n_steps if x.ndim == 2 and lengths is not None else lengths
        is_steady = x.ndim == 2 and type(self.synapses) is Dense
        if is_steady:  # the current is the same at every step, so one stands for all
            current = (project(x, params["W"]) + params["b"][None])[:, None]
        else:
            spikes = x if x.ndim == 3 else jnp.repeat(x[:, None], n_steps, axis=1)
            current, state = run_synapses(simulator(options), *parts, state, spikes, steps)
        statistics: Values = {}
        if normalizes and options.train:
            current, statistics = normalize_batch(params, current, lengths if is_steady else steps)
        elif normalizes:
            current = normalize_by_running(params, current)

        if (
            is_steady
            and self.feedback is None
            and not options.record
            and n_steps <= _MOST_HELD_STEPS
        ):
            given = rows_of(parts[1].neuron, current.shape[2]), state.neurons, current[:, 0]
            y, neurons = held_rates(self.neuron.dynamics, n_steps, *given)
            return Result(y, state._replace(neurons=neurons), statistics)
        current = jnp.repeat(current, n_steps, axis=1) if is_steady else current
        result = self.result_of(run_neurons(run, *parts, state, current, steps), options)
        y = result.y.mean(axis=1) if x.ndim == 2 else result.y
        return result._replace(y=y, statistics=statistics)
