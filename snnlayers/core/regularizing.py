"""What acts on gradients and not on outputs: a firing-rate penalty, and quantised weights."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from .. import checks
from .masking import lengths_of, mask_padding
from .spike_times import tangent_of
from .types import Lengths


def penalize_rates(y: Array, lengths: Lengths, target: Array, strength: Array) -> Array:
    """`y`, whose backward pass adds the gradient of `strength * mean((rate - target)^2)`.

    A neuron's rate is its mean over the batch's valid steps.
    """
    signal = y[:, None] if y.ndim == 2 else y.reshape(*y.shape[:2], math.prod(y.shape[2:]))
    n_valid = jnp.maximum(lengths_of(signal, lengths).sum(), 1)
    rates = mask_padding(signal, lengths).sum(axis=(0, 1), keepdims=True) / n_valid
    slope = 2 * strength * (rates - target) / (n_valid * signal.shape[2])
    return _add_gradient(signal, jax.lax.stop_gradient(slope), lengths).reshape(y.shape)


@jax.custom_vjp
def _add_gradient(y: Array, extra: Array, lengths: Lengths) -> Array:
    return y


_add_gradient.defvjp(
    lambda y, *kept: (y, kept), lambda kept, dy: (mask_padding(dy + kept[0], kept[1]), None, None)
)


def straight_through(transform: Callable[[Array], Array], weight: Array) -> Array:
    """`transform(weight)`, with the gradient of `weight` itself."""
    return transform(jax.lax.stop_gradient(jnp.asarray(weight))) + tangent_of(weight)


@dataclass(frozen=True)
class Quantize:
    """Round to `2^bits - 1` even levels, from minus the largest magnitude to plus it."""

    bits: int = 8

    def __post_init__(self) -> None:
        object.__setattr__(self, "bits", checks.count("bits", self.bits, least=2))

    def __call__(self, weight: Array) -> Array:
        level = jnp.maximum(jnp.abs(weight).max(), 1e-30) * (1 / (2.0 ** (self.bits - 1) - 1))
        return jnp.round(weight / level) * level
