"""Keeping the padding of short samples out of results."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool

from .types import Lengths, Signal


def has_time(x: Any) -> bool:
    """Whether an array is a sequence, of rows or of images."""
    return x.ndim in (3, 5)


def valid_steps(lengths: Array, n_steps: int) -> Bool[Array, "batch time 1"]:
    return jnp.arange(n_steps)[None, :, None] < lengths[:, None, None]


def mask_padding(x: Signal, lengths: Lengths, fill: float = 0) -> Signal:
    """Replace whatever lies past each sample's length by `fill`."""
    if lengths is None:
        return x
    valid = valid_steps(lengths, x.shape[1])
    return jnp.where(jnp.expand_dims(valid, range(3, x.ndim)), x, fill)


def lengths_of(x: Signal, lengths: Lengths) -> Array:
    """`lengths`, spelt out where it is None."""
    return jnp.full(x.shape[0], x.shape[1], jnp.int32) if lengths is None else lengths


def keep_ended(running: Array, after: Any, before: Any) -> Any:
    """The state `after` for the samples that are running, and the one `before` for the others."""

    def choose(new: Array, old: Array) -> Array:
        return jnp.where(jnp.expand_dims(running, range(1, new.ndim)), new, old)

    return jax.tree.map(choose, after, before)
