"""The kinds of number that a layer holds, and how each is stored and trained.

Whatever training changes is a Thinc parameter. Fixed values are kept in `attrs["fixed"]`.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from thinc.api import Model

from .host import Host, as_numbers


@dataclass(frozen=True)
class Quantity:
    """Any finite numbers, with one axis for each of the layer's `dims`."""

    dims: tuple[str, ...]
    learned: bool = True

    def read(self, model: Model, name: str) -> Host:
        """The value in the user's units, as the forward pass uses it."""
        if not self.learned:
            return model.attrs["fixed"][name]
        return model.get_param(name)  # type: ignore[return-value]

    def write(self, model: Model, name: str, value: Host) -> None:
        if self.learned:
            model.set_param(name, value)  # type: ignore[arg-type]
        else:
            model.attrs["fixed"][name] = value

    def add_gradient(self, model: Model, name: str, gradient: Host) -> None:
        model.inc_grad(name, gradient)  # type: ignore[arg-type]

    def param_names(self, name: str) -> tuple[str, ...]:
        return (name,) if self.learned else ()

    def checked(self, name: str, value: Any) -> Host:
        """A float32 copy of a user's value."""
        with np.errstate(over="ignore"):
            array = as_numbers(value, name).astype(np.float32, order="C")
        allowed, description = self._allowed(array)
        if (wrong := array[~(np.isfinite(array) & allowed)]).size:
            raise ValueError(f"{name} must be {description}; got {wrong[0]:g}")
        return array

    def _allowed(self, value: Host) -> tuple[Any, str]:
        return True, "finite"


@dataclass(frozen=True)
class Bias(Quantity):
    """Input that comes at every step.

    It is stored in units that shrink with a fine step, at which an
    ordinary learning rate would else be far too high.
    """

    per_step: float = 1.0

    def read(self, model: Model, name: str) -> Host:
        stored = super().read(model, name)
        return stored if self.per_step == 1 else stored * np.float32(self.per_step)

    def write(self, model: Model, name: str, value: Host) -> None:
        super().write(model, name, value / np.float32(self.per_step))

    def add_gradient(self, model: Model, name: str, gradient: Host) -> None:
        super().add_gradient(model, name, gradient * np.float32(self.per_step))


@dataclass(frozen=True)
class Statistic(Quantity):
    """A parameter that the forward pass updates, and no optimizer."""


@dataclass(frozen=True)
class Mask(Quantity):
    """Which synapses exist."""

    learned: bool = False

    def _allowed(self, value: Host) -> tuple[Any, str]:
        return (value == 0) | (value == 1), "0 or 1"


@dataclass(frozen=True)
class Duration(Quantity):
    """A fixed time in ms, snapped to steps."""

    learned: bool = False
    dt: float = 1.0

    def read(self, model: Model, name: str) -> Host:
        return _snap(super().read(model, name), self.dt)

    def _allowed(self, value: Host) -> tuple[Any, str]:
        return value >= 0, "at least 0 ms"


@dataclass(frozen=True)
class Bounded(Quantity):
    """A value that training keeps within `[low, high]`, and that weight decay leaves alone.

    The optimizer sees only the parameter `name`: the move made since the last backward pass, in
    units that suit an ordinary learning rate. Each backward pass adds that move to the parameter
    `name_anchor`, projects the sum into range, and clears the move. So decay has nothing to pull
    on, and the gradient at a bound is the gradient of the value there.
    """

    low: float = 0.0
    high: float = np.inf

    def read(self, model: Model, name: str) -> Host:
        if not self.learned:
            return super().read(model, name)
        anchor, move = (model.get_param(part) for part in self.param_names(name))
        value = self.moved(anchor, move)
        return value.clip(self.low, self.high, out=value)

    def write(self, model: Model, name: str, value: Host) -> None:
        if self.learned:
            model.set_param(f"{name}_anchor", value)  # type: ignore[arg-type]
            value = np.zeros_like(value)
        super().write(model, name, value)

    def add_gradient(self, model: Model, name: str, gradient: Host) -> None:
        value = Bounded.read(self, model, name)
        self.write(model, name, value)
        super().add_gradient(model, name, gradient * self.per_move(value))

    def param_names(self, name: str) -> tuple[str, ...]:
        return (f"{name}_anchor", name) if self.learned else ()

    def moved(self, anchor: Any, move: Any) -> Any:
        raise NotImplementedError

    def per_move(self, value: Host) -> Any:
        """The derivative of `moved` by the move."""
        raise NotImplementedError


@dataclass(frozen=True)
class Scale(Bounded):
    """A time constant or a threshold. It moves by factors, and only training needs its bounds."""

    def moved(self, anchor: Any, move: Any) -> Any:
        return anchor * move.__array_namespace__().exp(move.clip(-50, 50))

    def per_move(self, value: Host) -> Any:
        return value

    def _allowed(self, value: Host) -> tuple[Any, str]:
        if self.learned:
            allowed = (self.low <= value) & (value <= self.high)
            return allowed, f"from {self.low:g} to {self.high:g} to be learned"
        return value > 0, "a finite number above 0"


@dataclass(frozen=True)
class Offset(Bounded):
    """Any other setting of a neuron. It moves by sums."""

    def moved(self, anchor: Any, move: Any) -> Any:
        return anchor + move

    def per_move(self, value: Host) -> Any:
        return 1

    def _allowed(self, value: Host) -> tuple[Any, str]:
        return value >= self.low, "finite" if self.low == -np.inf else f"at least {self.low:g}"


@dataclass(frozen=True)
class Delay(Bounded):
    """A delay in ms. It moves by fractions of its range, and is snapped to steps for use."""

    dt: float = 1.0

    def read(self, model: Model, name: str) -> Host:
        steps = super().read(model, name) / np.float32(self.dt)
        np.rint(steps, out=steps).clip(
            round(self.low / self.dt), round(self.high / self.dt), out=steps
        )
        return np.multiply(steps, np.float32(self.dt), out=steps)

    def moved(self, anchor: Any, move: Any) -> Any:
        value = (self.high - self.low) * move
        value += anchor
        return value

    def per_move(self, value: Host) -> Any:
        return self.high - self.low

    def _allowed(self, value: Host) -> tuple[Any, str]:
        # A limit that lies between steps may round outwards, and what is read can be set again.
        ends = _snap(np.array([self.low, self.high], np.float32), self.dt)
        allowed = (self.low <= value) & (value <= self.high) | np.isin(value, ends)
        limit = "recurrent_delay" if self.low else "max_delay"
        return allowed, f"from {self.low:g} to {self.high:g} ms, the layer's {limit}"


def _snap(time: Host, dt: float) -> Host:
    return np.asarray(np.rint(time / np.float32(dt)) * dt)
