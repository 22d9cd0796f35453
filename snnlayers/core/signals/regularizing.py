"""A penalty on firing rates, and quantised weights."""

import math
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from ... import checks
from ..masking import lengths_of, mask_padding
from ..types import Lengths


def rate_penalty(y: Array, lengths: Lengths, target: Array, strength: Array) -> Array:
    """`strength * mean((rate - target)^2)`. A neuron's rate is its mean over the valid steps."""
    signal = y[:, None] if y.ndim == 2 else y.reshape(*y.shape[:2], math.prod(y.shape[2:]))
    n_valid = jnp.maximum(lengths_of(signal, lengths).sum(), 1)
    rates = mask_padding(signal, lengths).sum(axis=(0, 1)) / n_valid
    return strength * jnp.mean((rates - target) ** 2)


@dataclass(frozen=True)
class Quantize:
    """Round to `2^bits - 1` even levels, from minus the largest magnitude to plus it."""

    bits: int = 8

    def __post_init__(self) -> None:
        object.__setattr__(self, "bits", checks.count("bits", self.bits, least=2))

    def __call__(self, weight: Array) -> Array:
        level = jnp.maximum(jnp.abs(weight).max(), 1e-30) * (1 / (2.0 ** (self.bits - 1) - 1))
        return jnp.round(weight / level) * level
