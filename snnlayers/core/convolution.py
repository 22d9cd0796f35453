"""Convolution of frames (frames, channels, height, width), with no padding."""

import jax
from jax import Array

Pair = tuple[int, int]


def convolve(stride: Pair, dilation: Pair, frames: Array, weight: Array) -> Array:
    """`weight` is (outputs, channels, height, width), and is not flipped."""
    frames = frames.astype(weight.dtype)
    return jax.lax.conv_general_dilated(
        frames, weight, stride, "VALID", None, dilation, precision="highest"
    )
