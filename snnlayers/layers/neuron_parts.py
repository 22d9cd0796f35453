"""What the layers with neurons share."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

from jax import Array
from thinc.api import Model

from .. import checks, core, kernels
from ..bridge.program import Program
from ..bridge.quantities import Duration, Offset, Quantity, Scale
from ..bridge.storage import storable
from ..bridge.temporal import read_input, temporal_layer
from ..bridge.values import start_value
from ..core.types import Lengths, Params, State

NEEDS_TAU_SYN = (
    'gradient="spike_time" needs tau_syn where the input is spikes: without it the voltage jumps, '
    "and the time of a crossing has no derivative"
)
_OPTIONAL = ("tau_syn", "tau_rise")


@storable
@dataclass(frozen=True)
class NeuronKind:
    """A neuron's equations, the names of its settings, and those of them that are trained."""

    dynamics: core.Dynamics
    settings: tuple[str, ...]
    learn: tuple[str, ...] = ()

    @property
    def is_timed(self) -> bool:
        """Whether it has spike-time gradients."""
        return isinstance(self.dynamics, core.TimedIntegrateAndFire)

    def quantities(self, dt: float) -> dict[str, Quantity]:
        return {name: self._quantity(name, dt) for name in self.settings}

    def _quantity(self, name: str, dt: float) -> Quantity:
        if name == "refractory":
            return Duration(("nO",), dt=dt)
        if name != "threshold" and not name.startswith("tau"):
            is_signed = isinstance(self.dynamics, core.QuadraticRecovery | core.UserDynamics)
            return Offset(("nO",), name in self.learn, -math.inf if is_signed else 0.0)
        # Much below a step, a time constant has no effect and so no gradient to come back by.
        low, high = (1e-3, 1e3) if name == "threshold" else (dt / 5, 1e4 * max(dt, 1))
        return Scale(("nO",), name in self.learn, low, high)


@dataclass(frozen=True, kw_only=True)
class CircuitProgram(Program):
    """A program that is one `core.Circuit`."""

    dt: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "dt", checks.positive("dt", self.dt))

    @property
    def circuit(self) -> core.Circuit:
        raise NotImplementedError

    @property
    def fires(self) -> bool:
        """Whether its output is spikes, or their rates."""
        neuron = self.circuit.neuron
        return getattr(
            neuron, "fires", neuron is not None and type(neuron) is not core.LeakyIntegrator
        )

    def init_state(self, params: Params, x: Array) -> State:
        return core.init_state(self.circuit, params, x)

    def apply(
        self, params: Params, state: State, x: Array, lengths: Lengths, key: Array | None
    ) -> tuple[Array, State]:
        return kernels.simulate(self.circuit, params, state, x, lengths)


@storable
@dataclass(frozen=True, kw_only=True)
class NeuronProgram(CircuitProgram):
    ranks: ClassVar[tuple[int, ...]] = (3, 5)
    neuron: NeuronKind

    def init_state(self, params: Params, x: Array) -> State:
        return super().init_state(params, self._flat(x))

    def apply(
        self, params: Params, state: State, x: Array, lengths: Lengths, key: Array | None
    ) -> tuple[Array, State]:
        y, state = super().apply(params, state, self._flat(x), lengths, key)
        return y.reshape(x.shape), state

    def _flat(self, x: Array) -> Array:
        return x.reshape(*x.shape[:2], self.width(x.shape))

    @property
    def circuit(self) -> core.Circuit:
        return core.Circuit(self.neuron.dynamics, dt=self.dt)

    def describe_quantities(self) -> dict[str, Quantity]:
        return self.neuron.quantities(self.dt)

    def check_differentiable(self, x: Any) -> None:
        if self.neuron.is_timed and "tau_syn" not in self.neuron.settings:
            before, now, after = x[:, :-2], x[:, 1:-1], x[:, 2:]
            if ((before == after) & (now != after)).any():
                raise ValueError(NEEDS_TAU_SYN)


def neuron_layer(
    factory: str,
    dynamics: core.Dynamics,
    settings: dict[str, Any],
    learn: str | Iterable[str],
    dt: float | None,
) -> Model:
    """Neurons alone, as wide as their input. An optional setting is left out by being None."""
    settings = {k: v for k, v in settings.items() if v is not None or k not in _OPTIONAL}
    if "tau_rise" in settings and "tau_syn" not in settings:
        raise ValueError("tau_rise needs tau_syn, the time in which the current falls again")
    learnable = [name for name in settings if name != "refractory"]
    asked = [learn] if isinstance(learn, str) else learn
    learned = sorted({checks.one_of("learn", name, learnable) for name in asked})
    neuron = NeuronKind(dynamics, tuple(settings), tuple(learned))
    program = NeuronProgram(neuron=neuron, dt=1.0 if dt is None else dt)
    dims: dict[str, int | None] = {"nO": None, "nI": None}
    layer = temporal_layer(factory, program, init=init, dims=dims, fixed=settings)
    layer.attrs["has_own_dt"] = dt is not None
    return layer


def init(model: Model, X: Any = None, Y: Any = None) -> None:
    sizes = [len(value) for value in model.attrs["fixed"].values() if value.ndim]
    width = model.maybe_get_dim("nI") or model.maybe_get_dim("nO") or next(iter(sizes), None)
    if X is not None:
        width = model.attrs["program"].width(read_input(model, X).data.shape)
    if width is not None:
        model.set_dim("nI", width)
        model.set_dim("nO", width)
    elif model.param_names:
        raise ValueError(f"{model.name} needs a sample X to size the settings that it learns")
    init_settings(model)


def init_settings(model: Model) -> None:
    """Check the neurons' settings against their number, and start the learned ones."""
    for name in model.attrs["program"].neuron.settings:
        start_value(model, name, model.attrs["fixed"][name])
