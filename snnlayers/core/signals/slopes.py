"""How a signal changes when it comes later, which is the gradient of every delay.

A loss that is not linear in spikes has a kink at each of them. A slope that looks to one side picks
the kink up and is biased at any step size, so these are all centred.
"""

import math
from functools import lru_cache

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ...arrays import Host
from ..masking import lengths_of, mask_padding
from ..types import Lengths, Signal

_BLOCK = 16
_LEAST_RADIUS = 5
_REACH = 3.5  # in widths


@lru_cache(64)
def slope_taps(width: float = 1.0, widest: float = 0.0) -> Host:
    """`h`, so that `sum(h[j] * f[t + j])` is the slope of `f` at `t`, smoothed by a Gaussian.

    `width` is its standard deviation in steps, and 0 gives the plain centred difference. `j` runs
    as far to each side as for `widest`, so that a narrowing width needs no new compilation.
    """
    needed = _REACH * max(width, widest)
    radius = _LEAST_RADIUS if needed <= _LEAST_RADIUS else 2 ** math.ceil(math.log2(needed))
    lags = np.arange(-radius, radius + 1)
    distances = np.maximum(np.abs(lags), 1)
    bump = lags * np.exp((1 - distances**2) / (2 * max(width, 0.1) ** 2))
    bump[distances > max(_LEAST_RADIUS, _REACH * width)] = 0
    bump[np.abs(bump) < 1e-12] = 0
    taps = (bump / np.sum(lags * bump)).astype(np.float32)
    taps.flags.writeable = False
    return taps


def postpone(arrivals: Signal, taps: Array, lengths: Lengths, has_past: bool) -> Signal:
    """How `arrivals` changes, per step that it comes later.

    A sample is cut out of a longer signal, which is taken to go on as its mirror image. Silence
    there would give a steady input a slope, and push its delay one way.
    """
    radius, n_steps = len(taps) // 2, arrivals.shape[1]
    known = jnp.pad(mask_padding(arrivals, lengths), ((0, 0), (radius, radius), (0, 0)))

    def mirror_end(sample: Array, length: Array) -> Array:
        last = jax.lax.dynamic_slice_in_dim(sample, length, radius)
        return jax.lax.dynamic_update_slice_in_dim(sample, last[::-1], radius + length, 0)

    if lengths is None:
        longer = jax.vmap(mirror_end, (0, None))(known, jnp.asarray(n_steps))
    else:
        longer = jax.vmap(mirror_end)(known, lengths_of(arrivals, lengths))
    if has_past:
        longer = longer.at[:, :radius].set(known[:, radius : 2 * radius][:, ::-1])
    return mask_padding(_spread(longer, taps)[:, radius : radius + n_steps], lengths)


def _spread(signal: Signal, taps: Array) -> Signal:
    """`y[t + j] += h[j] * signal[t]`, as a product with a band, in blocks of steps.

    XLA's code for a sum of many shifted copies reads out of bounds on some CPUs.
    """
    (batch, n_steps, width), radius = signal.shape, len(taps) // 2
    size = max(_BLOCK, radius)
    n_blocks = -(-n_steps // size)
    padded = jnp.pad(signal, ((0, 0), (0, n_blocks * size - n_steps), (0, 0)))
    lags = np.arange(size + 2 * radius)[:, None] - np.arange(size)
    band = jnp.pad(jnp.asarray(taps, signal.dtype), size)[lags + size]
    blocks = padded.reshape(batch, n_blocks, size, width)
    spread = jnp.einsum("ts,bnsw->bntw", band, blocks, precision="highest")
    before, moved, after = jnp.split(spread, [radius, radius + size], axis=2)
    if n_blocks > 1:
        moved = moved.at[:, :-1, -radius:].add(before[:, 1:])
        moved = moved.at[:, 1:, :radius].add(after[:, :-1])
    return moved.reshape(padded.shape)[:, :n_steps]
