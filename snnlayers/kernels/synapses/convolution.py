"""A convolution of padded frames on the kernels, with a first-order reverse derivative.

Sparse frames go by events, and others as a dense product. Both add their terms in the same order.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ...arrays import Host
from ...core.gradients import is_live
from ...core.synapses.convolution import Pair
from ..support.calling import NeededGradients, call_host, floats
from ..support.memory import Floats, padded_copy, padded_width, padded_zeros, repeated, round_up
from ..support.threads import share_batch
from . import patches, products
from .dense import Events, find_events
from .patches import Patches

_DENSEST_EVENTS = 0.15  # above this share of non-zero inputs, the dense product is faster


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def convolve(stride: Pair, dilation: Pair, frames: Array, weight: Array, bias: Array) -> Array:
    sides = zip(frames.shape[2:], weight.shape[2:], stride, dilation, strict=True)
    size = [(side - (taps - 1) * gap - 1) // step + 1 for side, taps, step, gap in sides]
    y = floats(len(frames), len(weight), *size)
    return call_host(partial(_forward, stride, dilation), (frames, weight, bias), y)


def _run_and_keep(stride: Pair, dilation: Pair, *inputs: Any) -> tuple[Array, tuple]:
    frames, weight, bias = (one.value for one in inputs)
    needed = NeededGradients(x=inputs[0].perturbed and frames.dtype == jnp.float32)
    return convolve(stride, dilation, frames, weight, bias), (frames, weight, needed)


def _pull_back(stride: Pair, dilation: Pair, kept: tuple, dy: Any) -> tuple:
    frames, weight, needed = kept
    if not is_live(dy):
        return None, None, None
    gradients = (
        floats(*frames.shape) if needed.x else None,
        floats(*weight.shape),
        floats(len(weight)),
    )
    return call_host(partial(_backward, stride, dilation), (frames, weight, dy), gradients)


convolve.defvjp(_run_and_keep, _pull_back, symbolic_zeros=True)


def _forward(stride: Pair, dilation: Pair, given: tuple, y: Floats) -> None:
    x, weight, bias = given
    table, bias = padded_copy(weight.reshape(len(weight), -1).T), padded_copy(bias)
    layout = patches.patches_of(stride, dilation, x.shape[1:], weight.shape[2:], y.shape[2:])

    def work(groups: list[slice]) -> None:
        for part, rows in _blocks(groups, layout, len(weight)):
            wide = rows[:, : round_up(len(weight), products.PANEL)]
            if events := _find_events(x[part]):
                rows[:] = bias
                patches.scatter(
                    *events, layout.links[0], *layout.tap_ends, *layout.pixel_ends, table, wide
                )
            else:
                matrix = _flat(x[part]), layout.pixels[: len(rows)], layout.taps
                patches.add_product(matrix, table, repeated(bias, len(rows)), wide)
            products.transpose(_by_frame(rows, y[part]), _planes(y[part]))

    share_batch(len(x), y[0].size, work)


def _backward(stride: Pair, dilation: Pair, given: tuple, out: tuple) -> None:
    (x, weight, dy), (dx, d_weight, d_bias) = given, out
    layout = patches.patches_of(stride, dilation, x.shape[1:], weight.shape[2:], dy.shape[2:])
    by_tap = padded_copy(weight.transpose(0, 2, 3, 1).reshape(len(weight), -1))

    def work(groups: list[slice]) -> Floats:
        sums = padded_zeros(len(layout.taps) + 1, len(weight))  # the last row is the bias's
        wide = sums[:-1, : round_up(len(weight), products.PANEL)]
        for part, rows in _blocks(groups, layout, len(weight)):
            products.transpose(_planes(dy[part]), _by_frame(rows, dy[part]))
            products.add_rows(rows, sums[-1:, : len(weight)])
            if events := _find_events(x[part]):
                patches.scatter(
                    *events, layout.links[0], *layout.pixel_ends, *layout.tap_ends, rows, wide
                )
            else:
                matrix = _flat(x[part]), layout.taps, layout.pixels[: len(rows)]
                patches.add_product(matrix, rows, wide, wide)
            if dx is not None:
                _send_back(layout, _by_frame(rows, dy[part]), by_tap, dx[part])
        return sums[:, : len(weight)]

    sums = np.sum(share_batch(len(x), dy[0].size, work), axis=0)
    d_weight[:], d_bias[:] = sums[:-1].T.reshape(weight.shape), sums[-1]


def _send_back(layout: Patches, d_frames: Floats, by_tap: Floats, dx: Floats) -> None:
    """Work out the gradient of each patch, then add up what falls on each place."""
    n_pairs, channels = len(layout.links[1]), dx.shape[1]
    flat = np.zeros(n_pairs * channels + padded_width(channels), np.float32)
    d_patches = flat[: n_pairs * channels].reshape(layout.n_pixels, -1)
    # The same values with a row for each pixel and tap. Rows overlap, to be long enough to load.
    table = np.ndarray((n_pairs, padded_width(channels)), np.float32, flat, 0, (4 * channels, 4))
    zeros, ones = np.zeros(d_patches.shape[1], np.float32), np.ones(n_pairs, np.float32)
    d_places = np.empty((len(dx), layout.n_places, channels), np.float32)
    for d_rows, total in zip(d_frames, d_places, strict=True):
        products.add_product(d_rows, by_tap, repeated(zeros, len(d_rows)), d_patches)
        products.add_event_rows(*layout.links, ones, table, repeated(zeros, len(total)), total)
    products.transpose(d_places, _planes(dx))


def _blocks(groups: list[slice], layout: Patches, width: int) -> Iterator[tuple[slice, Floats]]:
    """A few frames at a time, with a row for each of their output pixels."""
    rows = padded_zeros(len(layout.pixels), width)
    for group in groups:
        for first in range(group.start, group.stop, layout.n_frames):
            count = min(layout.n_frames, group.stop - first)
            yield slice(first, first + count), rows[: count * layout.n_pixels]


def _find_events(frames: Host) -> Events | None:
    planes = frames.reshape(-1, frames[0, 0].size)
    return find_events(planes, _DENSEST_EVENTS * planes.shape[1])


def _flat(frames: Host) -> Floats:
    return np.asarray(frames, np.float32).ravel()


def _planes(frames: Floats) -> Floats:
    return frames.reshape(*frames.shape[:2], -1)


def _by_frame(rows: Floats, frames: Floats) -> Floats:
    return rows.reshape(len(frames), -1, rows.shape[1])[..., : frames.shape[1]]
