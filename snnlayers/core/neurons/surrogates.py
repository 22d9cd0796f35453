"""The spike, and the smooth slopes that stand in for its derivative.

A surrogate is any elementwise JAX function from `v - threshold` to a slope. The built-in ones
are 1 at the threshold, and `slope` sets how fast they fall off.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from ... import checks

Surrogate: TypeAlias = Callable[[Array], Array]


@dataclass(frozen=True)
class _Peak:
    slope: float = 10.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "slope", checks.positive("slope", self.slope))


@dataclass(frozen=True)
class SuperSpike(_Peak):
    """`1 / (1 + slope * |u|)^2`, after Zenke and Ganguli (2018)."""

    def __call__(self, excess: Array) -> Array:
        return (1 / (1 + self.slope * jnp.abs(excess))) ** 2


@dataclass(frozen=True)
class Arctan(_Peak):
    """`1 / (1 + (slope * u)^2)`, the shape of an arctangent's derivative."""

    def __call__(self, excess: Array) -> Array:
        return 1 / (1 + (self.slope * excess) ** 2)


@dataclass(frozen=True)
class Sigmoid(_Peak):
    """`4 * sigmoid(slope * u) * sigmoid(-slope * u)`, the shape of a sigmoid's derivative."""

    def __call__(self, excess: Array) -> Array:
        tail = jnp.exp(-self.slope * jnp.abs(excess))  # at most 1, so nothing overflows
        return 4 * tail / (1 + tail) ** 2


@dataclass(frozen=True)
class Triangle(_Peak):
    """`max(0, 1 - slope * |u|)`."""

    slope: float = 3.0

    def __call__(self, excess: Array) -> Array:
        return jnp.maximum(0, 1 - self.slope * jnp.abs(excess))


SURROGATES: dict[str, Callable[[], Surrogate]] = {
    "superspike": SuperSpike,
    "arctan": Arctan,
    "sigmoid": Sigmoid,
    "triangle": Triangle,
}


def as_surrogate(surrogate: str | Surrogate, slope: float | None = None) -> Surrogate:
    """Look a surrogate up by name, or pass a function through."""
    kind: Any = surrogate
    if not callable(surrogate):
        kind = SURROGATES[checks.one_of("surrogate", surrogate, SURROGATES)]
    if isinstance(kind, type):
        return kind() if slope is None else kind(slope)
    if slope is not None:
        raise ValueError('slope is for a surrogate that is given by name, such as "arctan"')
    return kind


def heaviside(excess: Array) -> Array:
    """1 where `excess >= 0`, else 0. A diverged voltage gives NaN, never plausible silence."""
    return jnp.where(
        jnp.isfinite(excess), jnp.asarray(excess >= 0, jnp.result_type(excess)), jnp.nan
    )


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def spike(excess: Array, surrogate: Surrogate) -> Array:
    """`heaviside(excess)`, with `surrogate(excess)` as its derivative."""
    return heaviside(excess)


@spike.defjvp
def _spike_jvp(
    surrogate: Surrogate, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    (excess,), (d_excess,) = primals, tangents
    return spike(excess, surrogate), surrogate(excess) * d_excess
