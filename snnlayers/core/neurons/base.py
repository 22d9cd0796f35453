"""What a neuron is: an elementwise step over a tuple of state."""

from collections.abc import Hashable, Mapping
from typing import Any, Protocol, TypeAlias

from jax import Array

from ..quantities import Quantity, Scale

Variables: TypeAlias = tuple[Array, ...]


class Dynamics(Hashable, Protocol):
    """A neuron's equations. The CPU kernels are generated from `step`, so it stands only here."""

    def describe_settings(self, dt: float) -> dict[str, Quantity]:
        """The settings that a layer can hold for it, with their ranges."""
        return {}

    def coefficients(self, settings: Mapping[str, Any], dt: float) -> Any:
        """Any tree of arrays that `step` needs, worked out once from settings such as `tau_mem`."""

    def init(self, coefficients: Any, shape: tuple[int, ...]) -> Variables:
        """The state at rest, voltage first."""

    def step(self, coefficients: Any, state: Variables, x: Array) -> tuple[Array, Variables]:
        """The output and the next state, given one step's input."""


def time_constant(dt: float) -> Scale:
    """Much below a step, it has no effect and so no gradient to come back by."""
    return Scale(("nO",), low=dt / 5, high=1e4 * max(dt, 1))


THRESHOLD = Scale(("nO",), low=1e-3, high=1e3)
