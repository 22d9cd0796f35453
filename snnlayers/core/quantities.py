"""The kinds of number that a layer holds: their shapes, their ranges and how training moves them.

Every value is held in the user's units, which for a time are ms.
"""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from ..arrays import Host, as_numbers


@dataclass(frozen=True)
class Quantity:
    """Any finite numbers. Each of `dims` is a size, or the name of one such as "nO" or "nI"."""

    dims: tuple[str | int, ...]
    learned: bool = True

    is_setting: ClassVar[bool] = False
    """Whether it is given when the layer is built, and never drawn."""

    def checked(self, name: str, value: Any) -> Host:
        """A float32 copy of a user's value."""
        with np.errstate(over="ignore"):
            array = as_numbers(value, name).astype(np.float32, order="C")
        allowed, description = self._allowed(array)
        if (wrong := array[~(np.isfinite(array) & allowed)]).size:
            raise ValueError(f"{name} must be {description}; got {wrong[0]:g}")
        return array

    def used(self, value: Any) -> Any:
        """What a forward pass makes of a NumPy or JAX array. Gradients pass straight through."""
        return value

    @property
    def has_own_step(self) -> bool:
        """Whether the optimizer must not be given the value as it is."""
        return False

    def for_optimizer(self, value: Any, gradient: Any) -> tuple[Any, Any]:
        """What the optimizer moves in place of `value`, and the gradient of that."""
        return value, gradient

    def after_step(self, value: Any, moved: Any) -> Any:
        """The new value, from where the optimizer has `moved` that."""
        return moved

    def _allowed(self, value: Host) -> tuple[Any, str]:
        return True, "finite"


@dataclass(frozen=True)
class Weight(Quantity):
    """What initialisation scales to the wanted firing rate, and `transform_weights` acts on."""

    dims: tuple[str | int, ...] = ("nO", "nI")
    mask: str | None = None
    """The name of the layer's `Mask` for it."""


@dataclass(frozen=True)
class Bias(Quantity):
    """Input that comes at every step.

    The optimizer sees it in units of `per_step`, which shrink with a fine step. An ordinary
    learning rate would else be far too high there.
    """

    per_step: float = 1.0

    @property
    def has_own_step(self) -> bool:
        return self.learned and self.per_step != 1

    def for_optimizer(self, value: Any, gradient: Any) -> tuple[Any, Any]:
        return value / self.per_step, gradient * self.per_step

    def after_step(self, value: Any, moved: Any) -> Any:
        return moved * self.per_step


@dataclass(frozen=True)
class Statistic(Quantity):
    """A parameter that the forward pass updates, and no optimizer."""


@dataclass(frozen=True)
class Spread(Quantity):
    """What something is divided by."""

    def _allowed(self, value: Host) -> tuple[Any, str]:
        return value > 0, "a finite number above 0"


@dataclass(frozen=True)
class Mask(Quantity):
    """Which synapses exist."""

    learned: bool = False
    is_setting = True

    def _allowed(self, value: Host) -> tuple[Any, str]:
        return (value == 0) | (value == 1), "0 or 1"


@dataclass(frozen=True)
class Duration(Quantity):
    """A fixed time, which is used in whole steps."""

    learned: bool = False
    dt: float = 1.0
    is_setting = True

    def used(self, value: Any) -> Any:
        return _in_whole_steps(value, self.dt)

    def _allowed(self, value: Host) -> tuple[Any, str]:
        return value >= 0, "at least 0 ms"


@dataclass(frozen=True)
class Bounded(Quantity):
    """A value that training keeps within `[low, high]`, and that weight decay leaves alone.

    The optimizer sees only a move that starts at 0, in units that suit an ordinary learning rate.
    So decay has nothing to pull on, and the gradient at a bound is that of the value there.
    """

    low: float = -math.inf
    high: float = math.inf

    def used(self, value: Any) -> Any:
        return value.clip(self.low, self.high) if self.learned else value

    @property
    def has_own_step(self) -> bool:
        return self.learned

    def for_optimizer(self, value: Any, gradient: Any) -> tuple[Any, Any]:
        move = value.__array_namespace__().zeros_like(value)
        return move, gradient * self._per_move(value)

    def after_step(self, value: Any, moved: Any) -> Any:
        return self.moved_by(value, moved).clip(self.low, self.high)

    def moved_by(self, value: Any, move: Any) -> Any:
        return value + self._per_move(value) * move

    def _per_move(self, value: Any) -> Any:
        """The derivative of `moved_by` at no move."""
        return 1


@dataclass(frozen=True)
class Offset(Bounded):
    """A setting from `low` to `high`, which begins at `start` and is learned by sums."""

    start: float | None = None
    is_drawn: bool = False
    """Whether it begins uniform in its range instead, unless it was set."""
    is_setting = True

    def _allowed(self, value: Host) -> tuple[Any, str]:
        allowed = (self.low <= value) & (value <= self.high)
        if self.high < math.inf:
            return allowed, f"from {self.low:g} to {self.high:g}"
        return allowed, "finite" if self.low == -math.inf else f"at least {self.low:g}"


@dataclass(frozen=True)
class Scale(Offset):
    """A setting above 0, such as a time constant. It is learned by factors, within its bounds."""

    low: float = 1e-3
    high: float = 1e3

    def moved_by(self, value: Any, move: Any) -> Any:
        return value * move.__array_namespace__().exp(move.clip(-50, 50))

    def _per_move(self, value: Any) -> Any:
        return value.clip(self.low, self.high)

    def _allowed(self, value: Host) -> tuple[Any, str]:
        if not self.learned:
            return value > 0, "a finite number above 0"
        allowed, description = super()._allowed(value)
        return allowed, f"{description} to be learned"


@dataclass(frozen=True)
class Delay(Bounded):
    """A delay from `low` to `high`. It moves by shares of that range, and acts in whole steps."""

    low: float = 0.0
    dt: float = 1.0

    def used(self, value: Any) -> Any:
        return _in_whole_steps(value.clip(self.low, self.high), self.dt)

    def _per_move(self, value: Any) -> Any:
        return self.high - self.low

    def _allowed(self, value: Host) -> tuple[Any, str]:
        # A limit that lies between steps may round outwards, and what is read can be set again.
        ends = self.used(np.array([self.low, self.high], np.float32))
        allowed = (self.low <= value) & (value <= self.high) | np.isin(value, ends)
        limit = "recurrent_delay" if self.low else "max_delay"
        return allowed, f"from {self.low:g} to {self.high:g} ms, the layer's {limit}"


def _in_whole_steps(time: Any, dt: float) -> Any:
    step: Any = np.float32(dt)
    if isinstance(time, jax.Array) and math.log2(dt) % 1:
        # XLA would multiply by 1 / dt, and so round some ties otherwise than NumPy.
        step = jax.lax.optimization_barrier(jnp.full_like(time, dt))
    return (time / step).round() * np.float32(dt)
