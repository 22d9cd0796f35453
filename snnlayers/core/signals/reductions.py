"""Reducing a sequence over time."""

import jax
import jax.numpy as jnp

from ..masking import lengths_of, mask_padding
from ..types import Frame, Lengths, Signal

REDUCTIONS = ("softmax_votes", "softmax_sum", "mean", "sum", "max", "last")

LEAST_VOTES = 16
"""A shorter sample's steps count for more, as its logits can differ only by its votes."""


def reduce_steps(how: str, x: Signal, lengths: Lengths = None) -> Frame:
    """Reduce each sample's valid steps. A sample with no steps gives zeros."""
    counts = lengths_of(x, lengths)[:, None]
    if how == "max":
        return jnp.where(counts > 0, mask_padding(x, lengths, -jnp.inf).max(axis=1), 0)
    if how == "last":
        last = jnp.take_along_axis(x, jnp.maximum(counts - 1, 0)[:, :, None], axis=1)
        return jnp.where(counts > 0, last[:, 0], 0)
    if how.startswith("softmax"):
        x = jax.nn.softmax(mask_padding(x, lengths))
    total = mask_padding(x, lengths).sum(axis=1)
    if how == "softmax_votes":
        return total * jnp.maximum(LEAST_VOTES / jnp.maximum(counts, 1).astype(total.dtype), 1)
    return total / jnp.maximum(counts, 1).astype(total.dtype) if how == "mean" else total
