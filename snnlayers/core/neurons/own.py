"""Neurons that users write."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array

from ..quantities import Offset, Quantity, Scale
from ..types import Values
from .base import Variables


@dataclass(frozen=True)
class UserDynamics:
    """`function(settings, state, x) -> (y, state)`, whose settings are `names` and "dt"."""

    function: Callable[[Values, Variables, Array], tuple[Array, Variables]]
    names: tuple[str, ...]
    initial: tuple[float, ...]
    fires: bool
    ranges: tuple[tuple[str, float, float], ...] = ()
    """A name, `low` and `high` for each setting that has a range."""

    def describe_settings(self, dt: float) -> dict[str, Quantity]:
        kinds: dict[str, Quantity] = dict.fromkeys(self.names, Offset(("nO",)))
        for name, low, high in self.ranges:
            kinds[name] = (_ScaleInRange if low > 0 else Offset)(("nO",), low=low, high=high)
        return kinds

    def coefficients(self, settings: Mapping[str, Any], dt: float) -> Values:
        return {name: jnp.asarray(settings[name]) for name in self.names} | {"dt": jnp.asarray(dt)}

    def init(self, coefficients: Values, shape: tuple[int, ...]) -> Variables:
        return tuple(jnp.full(shape, value, jnp.float32) for value in self.initial)

    def step(self, coefficients: Values, state: Variables, x: Array) -> tuple[Array, Variables]:
        y, after = self.function(coefficients, state, x)
        if not isinstance(after, tuple | list) or len(after) != len(state):
            raise ValueError(f"step must return (y, state), with {len(state)} variables in a tuple")
        y, *variables = (
            jnp.broadcast_to(jnp.asarray(value, x.dtype), x.shape) for value in (y, *after)
        )
        # A comparison in the user's step would turn a diverged voltage into plausible silence.
        return jnp.where(jnp.isfinite(variables[0]), y, jnp.nan), tuple(variables)


@dataclass(frozen=True)
class _ScaleInRange(Scale):
    """Its range holds even if it is not learned."""

    _allowed = Offset._allowed
