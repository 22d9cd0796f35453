"""The programs that are one `Ensemble`: neurons alone, synapses alone, and what builds on them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from jax import Array

from .. import checks, kernels
from ..core.ensemble import Activity, Ensemble, EnsembleParams, EnsembleState, Run
from ..core.gradients import straight_through
from ..core.limits import check_delay
from ..core.neurons.base import Dynamics
from ..core.neurons.leaky import LeakyIntegrator, TimedIntegrateAndFire
from ..core.quantities import Bias, Mask, Quantity, Spread, Weight
from ..core.signals.normalization import standardized
from ..core.synapses.base import Direct, Synapses
from ..core.synapses.dense import Dense
from ..core.synapses.lines import Queue, check_queue
from ..core.synapses.queued import with_delays
from ..core.types import Lengths, Values
from .base import LayerProgram, Options, Record, Result

STANDARDIZATION: dict[str, Quantity] = {
    "input_mean": Quantity(("nI",), learned=False),
    "input_scale": Spread(("nI",), learned=False),
}
NEEDS_TAU_SYN = (
    'gradient="spike_time" needs tau_syn where the input is spikes: without it the voltage jumps, '
    "and the time of a crossing has no derivative"
)


@dataclass(frozen=True)
class NeuronKind:
    """A neuron's equations, the names of its settings, and those of them that are trained."""

    dynamics: Dynamics
    settings: tuple[str, ...]
    learn: tuple[str, ...] = ()
    shared: tuple[str, ...] = ()
    ranges: tuple[tuple[str, float, float], ...] = ()
    draw: tuple[str, ...] = ()

    @property
    def spike_time(self) -> bool:
        """Whether its gradients are those of spike times."""
        return isinstance(self.dynamics, TimedIntegrateAndFire)

    @property
    def fires(self) -> bool:
        return getattr(self.dynamics, "fires", type(self.dynamics) is not LeakyIntegrator)

    def quantities(self, dt: float) -> dict[str, Quantity]:
        kinds: dict[str, Any] = self.dynamics.describe_settings(dt)
        for name, low, high in self.ranges:
            kinds[name] = replace(kinds[name], low=low, high=high)
        kinds |= {name: replace(kinds[name], dims=(1,)) for name in self.shared}
        kinds |= {name: replace(kinds[name], is_drawn=True) for name in self.draw}
        return {name: replace(kinds[name], learned=name in self.learn) for name in self.settings}


@dataclass(frozen=True, kw_only=True)
class WeightedProgram(LayerProgram):
    """It uses its weights masked and transformed, and trains those underneath."""

    transform: Callable[[Any], Any] | None = None

    def used(self, name: str, stored: Values) -> Any:
        kind, weight = self.quantities[name], super().used(name, stored)
        if not isinstance(kind, Weight):
            return weight

        def masked(weight: Any) -> Any:
            return weight if kind.mask is None else weight * stored[kind.mask]

        if self.transform is None:
            return masked(weight)
        return masked(straight_through(self.transform, masked(weight)))


@dataclass(frozen=True, kw_only=True)
class EnsembleProgram(LayerProgram):
    dt: float
    neuron: NeuronKind | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "dt", checks.positive("dt", self.dt))

    @property
    def spike_time(self) -> bool:
        return self.neuron is not None and self.neuron.spike_time

    @property
    def fires(self) -> bool:
        return self.neuron is not None and self.neuron.fires

    @property
    def synapses(self) -> Synapses:
        return Direct()

    @property
    def feedback(self) -> Synapses | None:
        return None

    @cached_property
    def ensemble(self) -> Ensemble:
        feedback = None if self.feedback is None else self.feedback.as_feedback()
        dynamics = None if self.neuron is None else self.neuron.dynamics
        return Ensemble(self.synapses, dynamics, feedback)

    def describe_quantities(self) -> dict[str, Quantity]:
        return {} if self.neuron is None else self.neuron.quantities(self.dt)

    def bind(self, params: Values) -> EnsembleParams:
        """The ensemble's typed parameters, from the layer's values."""
        coefficients = None
        if self.neuron is not None:
            settings = {name: params[name] for name in self.neuron.settings}
            coefficients = self.neuron.dynamics.coefficients(settings, self.dt)
        bias = None if isinstance(self.synapses, Direct) else params["b"]
        feedback = None if self.feedback is None else self.feedback.bind(params, "_rec")
        return EnsembleParams(self.synapses.bind(params), bias, coefficients, feedback)

    def init_state(self, params: Values, x: Array) -> EnsembleState:
        return self.ensemble.init_state(self.bind(params), x)

    def apply(
        self,
        params: Values,
        state: Any,
        x: Array,
        lengths: Lengths,
        key: Array | None,
        options: Options,
    ) -> Result:
        activity = simulator(options)(self.ensemble, self.bind(params), state, x, lengths)
        return self.result_of(activity, options)

    def result_of(self, activity: Activity, options: Options) -> Result:
        y, state, voltage = activity
        if not options.record:
            return Result(y, state)
        dropped = self.ensemble.count_dropped(state)
        record = Record(
            None if voltage is None else y, voltage, dropped if isinstance(dropped, Array) else None
        )
        return Result(y, state, records=(record,))


def simulator(options: Options, checkpoint: bool = False) -> Run:
    chosen = {"backend": options.backend, "mesh": options.mesh, "record": options.record}
    return partial(kernels.simulate, checkpoint=checkpoint, **chosen)  # type: ignore[arg-type]


@dataclass(frozen=True, kw_only=True)
class NeuronProgram(EnsembleProgram):
    ranks = (3, 5)

    neuron: NeuronKind

    def init_state(self, params: Values, x: Array) -> EnsembleState:
        return super().init_state(params, self._flat(x))

    def apply(
        self,
        params: Values,
        state: Any,
        x: Array,
        lengths: Lengths,
        key: Array | None,
        options: Options,
    ) -> Result:
        result = super().apply(params, state, self._flat(x), lengths, key, options)
        return result._replace(y=result.y.reshape(x.shape))

    def _flat(self, x: Array) -> Array:
        return x.reshape(*x.shape[:2], self.width(x.shape))

    def check_differentiable(self, x: Any) -> None:
        if self.spike_time and "tau_syn" not in self.neuron.settings:
            before, now, after = x[:, :-2], x[:, 1:-1], x[:, 2:]
            if ((before == after) & (now != after)).any():
                raise ValueError(NEEDS_TAU_SYN)


@dataclass(frozen=True, kw_only=True)
class SynapseProgram(EnsembleProgram, WeightedProgram):
    max_delay: float
    per: str = "synapse"
    learn_delays: bool = True
    masked: bool = False
    queue: Queue = "lossless"
    bias: bool = True
    standardize: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "max_delay", checks.non_negative("max_delay", self.max_delay))
        check_delay("max_delay", self.max_delay, self.dt)
        checks.one_of("per", self.per, ("synapse", "axon"))
        object.__setattr__(self, "queue", check_queue(self.queue))

    @property
    def synapses(self) -> Synapses:
        return self.delayed(0.0, self.max_delay) if self.max_delay else Dense()

    def delayed(self, shortest: float, longest: float) -> Synapses:
        return with_delays(
            self.queue,
            min_delay=shortest,
            max_delay=longest,
            per=self.per,
            learn_delays=self.learn_delays,
            dt=self.dt,
            spike_time=self.spike_time,
        )

    def describe_quantities(self) -> dict[str, Quantity]:
        # A power of two, so that the optimizer's units cost no rounding.
        per_step = 2.0 ** min(0, math.floor(math.log2(self.dt)))
        first, *others = quantities_of(self.synapses, self.masked).items()
        bias = "b", Bias(("nO",), self.bias and not self.spike_time, per_step)
        scaling = STANDARDIZATION if self.standardize else {}
        return dict([first, bias, *others]) | scaling | super().describe_quantities()

    def prepared(self, params: Values, x: Any) -> Any:
        if not self.standardize:
            return x
        return standardized(x, params["input_mean"], params["input_scale"])


def quantities_of(synapses: Synapses, masked: bool, suffix: str = "") -> dict[str, Quantity]:
    """Their values under a layer's names. Feedback has a `suffix`, and the layer's neurons send."""
    kinds = synapses.values()._asdict()
    if masked:
        kinds |= {"W": Weight(mask=f"mask{suffix}"), "mask": Mask(("nO", "nI"))}
    senders = "nO" if suffix else "nI"
    return {
        name + suffix: replace(
            kind, dims=tuple(senders if dim == "nI" else dim for dim in kind.dims)
        )
        for name, kind in kinds.items()
    }


@dataclass(frozen=True, kw_only=True)
class DelayedSynapseProgram(SynapseProgram):
    gradient: str = "surrogate"

    @property
    def spike_time(self) -> bool:
        return self.gradient == "spike_time"

    @property
    def synapses(self) -> Synapses:
        return self.delayed(0.0, self.max_delay)
