"""Reducing a sequence over time."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ..masking import lengths_of, mask_padding
from ..types import Frame, Lengths, Signal

REDUCTIONS = ("softmax_votes", "softmax_sum", "mean", "sum", "max", "last")

LEAST_VOTES = 16
"""A shorter sample's steps count for more, as its logits can differ only by its votes."""


class Seen(NamedTuple):
    """What a reduction needs to know of each sample's steps so far."""

    total: Frame
    counts: Array


def reduce_steps(how: str, x: Signal, lengths: Lengths = None) -> Frame:
    """Reduce each sample's valid steps. A sample with no steps gives zeros."""
    return reduce_further(how, None, x, lengths)[0]


def reduce_further(
    how: str, earlier: Seen | None, x: Signal, lengths: Lengths
) -> tuple[Frame, Seen]:
    """The same over the `earlier` steps and these, and what has been seen then."""
    counts = lengths_of(x, lengths)[:, None]
    total = _total(how, x, lengths, counts)
    if earlier is not None:
        both = {"max": jnp.maximum(earlier.total, total), "last": total}
        merged = jnp.where(earlier.counts > 0, both.get(how, earlier.total + total), total)
        total, counts = jnp.where(counts > 0, merged, earlier.total), earlier.counts + counts
    y, n_steps = total, jnp.maximum(counts, 1).astype(total.dtype)
    if how == "softmax_votes":
        y = total * jnp.maximum(LEAST_VOTES / n_steps, 1)
    return total / n_steps if how == "mean" else y, Seen(total, counts)


def _total(how: str, x: Signal, lengths: Lengths, counts: Array) -> Frame:
    if how == "max":
        return jnp.where(counts > 0, mask_padding(x, lengths, -jnp.inf).max(axis=1), 0)
    if how == "last":
        last = jnp.take_along_axis(x, jnp.maximum(counts - 1, 0)[:, :, None], axis=1)
        return jnp.where(counts > 0, last[:, 0], 0)
    if how.startswith("softmax"):
        x = jax.nn.softmax(mask_padding(x, lengths))
    return mask_padding(x, lengths).sum(axis=1)
