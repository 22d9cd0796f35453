"""Synapses that share their weights over an image: a convolution at each step."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..quantities import Weight
from ..types import Lengths
from .base import Synapses
from .dense import DenseParams

Pair = tuple[int, int]


@dataclass(frozen=True, kw_only=True)
class Convolution(Synapses):
    """`W` is (outputs, channels, height, width), and is not flipped."""

    stride: Pair
    padding: Pair
    dilation: Pair

    def values(self) -> DenseParams:
        return DenseParams(Weight(("nO", "nI", "nH", "nW")))

    def run(self, params: DenseParams, state: Any, x: Array, lengths: Lengths) -> tuple[Array, Any]:
        frames = self.padded_frames(params, x).astype(params.W.dtype)
        y = jax.lax.conv_general_dilated(
            frames, params.W, self.stride, "VALID", None, self.dilation, precision="highest"
        )
        return y.reshape(*x.shape[:2], *y.shape[1:]), state

    def padded_frames(self, params: DenseParams, x: Array) -> Array:
        """All samples' steps in a row, as (frames, channels, height, width)."""
        frames = x.reshape(math.prod(x.shape[:2]), *x.shape[2:])
        padded = jnp.pad(frames, [(0, 0), (0, 0), *((size, size) for size in self.padding)])
        if ((np.array(params.W.shape[2:]) - 1) * self.dilation >= padded.shape[2:]).any():
            raise ValueError(f"Conv2d: frames of {frames.shape[2:]} are smaller than the kernel")
        return padded

    def fan_out(self, params: DenseParams, input_shape: tuple[int, ...], n_outputs: int) -> Any:
        exists = DenseParams((params.W != 0).astype(np.float32))
        reached = jax.grad(lambda frame: self.run(exists, (), frame, None)[0].sum())
        return np.ravel(reached(np.zeros((1, 1, *input_shape), np.float32)))
