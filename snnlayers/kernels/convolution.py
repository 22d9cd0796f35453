"""`core.convolution.convolve` on the kernels, with a first-order reverse derivative.

It is a product whose left matrix is never built: the entry for an output pixel and a tap lies in
the frames at the sum of their two offsets. With the two exchanged, it gives the weights' gradient.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numba import types

from ..core.convolution import Pair
from . import products
from .calling import Arrays, call_host
from .compiling import kernel, reads, writes
from .memory import Floats, Ints, padded_empty, padded_zeros
from .threads import share_batch

_PATCHES = types.Tuple((reads(1), reads(1, types.int32), reads(1, types.int32)))
_add_product = kernel((_PATCHES, reads(2), reads(2), writes(2)))(products.add_product.py_func)
_BLOCK_PIXELS = 2048


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def convolve(stride: Pair, dilation: Pair, frames: Array, weight: Array) -> Array:
    sides = zip(frames.shape[2:], weight.shape[2:], stride, dilation, strict=True)
    size = [(side - (taps - 1) * gap - 1) // step + 1 for side, taps, step, gap in sides]
    given = {"x": frames, "W": weight}
    return call_host(
        partial(_forward, stride, dilation), given, {"y": (len(frames), len(weight), *size)}
    )["y"]


def _pull_back(stride: Pair, dilation: Pair, kept: tuple[Array, Array], dy: Array) -> tuple:
    frames, weight = kept
    given = {"x": frames, "dy": dy}
    d_weight = call_host(partial(_weight_gradient, stride, dilation), given, {"W": weight.shape})[
        "W"
    ]
    if frames.dtype != jnp.float32:
        return None, d_weight
    # The adjoint is a convolution too: of the spread-out gradient, with the kernel turned round.
    margins = [(0, 0, 0)] * 2
    for side, out, taps, step, gap in zip(
        frames.shape[2:], dy.shape[2:], weight.shape[2:], stride, dilation, strict=True
    ):
        margins.append(((taps - 1) * gap, side - 1 - (out - 1) * step, step - 1))
    spread = jax.lax.pad(dy, jnp.float32(0), margins)
    return convolve((1, 1), dilation, spread, weight[:, :, ::-1, ::-1].swapaxes(0, 1)), d_weight


convolve.defvjp(lambda *args: (convolve(*args), args[2:]), _pull_back)


def _forward(stride: Pair, dilation: Pair, given: Arrays, out: Arrays) -> None:
    x, weight, y = given["x"], given["W"], out["y"]
    table = padded_zeros(weight[0].size, len(weight))
    table[:, : len(weight)] = weight.reshape(len(weight), -1).T
    pixels, taps = _offsets(stride, dilation, x.shape, weight.shape, y.shape)

    def work(groups: list[slice]) -> None:
        for part, patches, rows in _blocks(groups, x, y, pixels):
            wide = rows[:, : -(-len(weight) // products.PANEL) * products.PANEL]
            _add_product(
                (*patches, taps), table, np.broadcast_to(np.zeros_like(wide[0]), wide.shape), wide
            )
            products.transpose(_by_frame(rows, y[part]), y[part].reshape(*y[part].shape[:2], -1))

    share_batch(len(x), y[0].size, work)


def _weight_gradient(stride: Pair, dilation: Pair, given: Arrays, out: Arrays) -> None:
    x, dy, gradient = given["x"], given["dy"], out["W"]
    pixels, taps = _offsets(stride, dilation, x.shape, gradient.shape, dy.shape)

    def work(groups: list[slice]) -> Floats:
        sums = padded_zeros(len(taps), len(gradient))[:, : len(gradient)]
        for part, (flat, places), rows in _blocks(groups, x, dy, pixels):
            products.transpose(dy[part].reshape(*dy[part].shape[:2], -1), _by_frame(rows, dy[part]))
            _add_product((flat, taps, places), rows, sums, sums)
        return sums

    gradient[:] = np.sum(share_batch(len(x), dy[0].size, work), axis=0).T.reshape(gradient.shape)


def _offsets(
    stride: Pair, dilation: Pair, x_shape: Any, w_shape: Any, y_shape: Any
) -> tuple[Ints, Ints]:
    """Where in a block of frames each output pixel's patch starts, and each tap within that."""
    channels, height, width = x_shape[1:]

    def grid(sizes: Any, steps: tuple[int, ...]) -> Ints:
        axes = np.ix_(*(np.arange(size) * step for size, step in zip(sizes, steps, strict=True)))
        return np.ravel(sum(axes)).astype(np.int32)

    n_frames = max(1, _BLOCK_PIXELS // (y_shape[2] * y_shape[3]))
    pixels = grid(
        (n_frames, *y_shape[2:]), (channels * height * width, stride[0] * width, stride[1])
    )
    return pixels, grid(w_shape[1:], (height * width, dilation[0] * width, dilation[1]))


def _blocks(
    groups: list[slice], x: Any, y: Floats, pixels: Ints
) -> Iterator[tuple[slice, tuple, Floats]]:
    """A few frames at a time: which, their values with their pixels, and a row for each pixel."""
    per_frame, rows = y[0, 0].size, padded_empty(len(pixels), y.shape[1])
    rows.fill(0)
    for group in groups:
        for first in range(group.start, group.stop, len(pixels) // per_frame):
            part = slice(first, min(first + len(pixels) // per_frame, group.stop))
            count = (part.stop - first) * per_frame
            yield part, (np.asarray(x[part], np.float32).ravel(), pixels[:count]), rows[:count]


def _by_frame(rows: Floats, frames: Floats) -> Floats:
    return rows.reshape(len(frames), -1, rows.shape[1])[..., : frames.shape[1]]
