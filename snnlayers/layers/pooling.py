"""Pooling and flattening at each step of (batch, time, channels, height, width)."""

import math
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from thinc.api import Model, registry

from .. import checks
from ..bridge.program import Program
from ..bridge.storage import storable
from ..bridge.temporal import temporal_layer
from ..core.spike_times import tangent_of
from ..core.types import Lengths, Params, State


@registry.layers("snnlayers.SumPool2d.v1")
def SumPool2d(kernel_size: Any = 2, *, stride: Any = None, padding: Any = 0) -> Model:
    """The sum over each window, which keeps spike counts. `stride` is `kernel_size` if left out."""
    return _pooling("Sum", kernel_size, stride, padding)


@registry.layers("snnlayers.AvgPool2d.v1")
def AvgPool2d(kernel_size: Any = 2, *, stride: Any = None, padding: Any = 0) -> Model:
    """The mean over each window, with any padding counted as zeros."""
    return _pooling("Avg", kernel_size, stride, padding)


@registry.layers("snnlayers.MaxPool2d.v1")
def MaxPool2d(kernel_size: Any = 2, *, stride: Any = None, padding: Any = 0) -> Model:
    """The largest value in each window. Values that tie for it share the gradient."""
    return _pooling("Max", kernel_size, stride, padding)


@registry.layers("snnlayers.Flatten.v1")
def Flatten() -> Model:
    """(batch, time, channels, height, width) to (batch, time, features)."""
    return temporal_layer("Flatten", FlattenProgram())


def _pooling(how: str, kernel_size: Any, stride: Any, padding: Any) -> Model:
    size, margin = checks.pair("kernel_size", kernel_size), checks.pair("padding", padding, least=0)
    if any(pad >= side for pad, side in zip(margin, size, strict=True)):
        raise ValueError(f"padding must be less than kernel_size={size}; got {padding!r}")
    step = size if stride is None else checks.pair("stride", stride)
    return temporal_layer(
        f"{how}Pool2d", PoolProgram(how=how, size=size, stride=step, padding=margin)
    )


@storable
@dataclass(frozen=True, kw_only=True)
class PoolProgram(Program):
    ranks: ClassVar[tuple[int, ...]] = (5,)
    how: str
    size: tuple[int, int]
    stride: tuple[int, int]
    padding: tuple[int, int]

    def apply(
        self, params: Params, state: State, x: Array, lengths: Lengths, key: Array | None
    ) -> tuple[Array, State]:
        margins = [(0, 0)] * 3 + [(pad, pad) for pad in self.padding]
        x = jnp.pad(
            x.astype(jnp.float32), margins, constant_values=-jnp.inf if self.how == "Max" else 0
        )
        whole = x
        for axis, size, stride in zip((3, 4), self.size, self.stride, strict=True):
            if (last := x.shape[axis] - size) < 0:
                raise ValueError(f"{self.how}Pool2d: the frames are smaller than {self.size}")
            parts = [jax.lax.slice_in_dim(x, k, k + last + 1, stride, axis) for k in range(size)]
            x = reduce(jnp.maximum if self.how == "Max" else jnp.add, parts)
        if self.how != "Max" and self.size == self.stride:  # the same gradient, as one broadcast
            (rows, columns), (height, width) = x.shape[3:], self.size
            tiles = whole[..., : rows * height, : columns * width]
            tiles = tiles.reshape(*x.shape[:3], rows, height, columns, width)
            x = jax.lax.stop_gradient(x) + tangent_of(tiles.sum(axis=(4, 6)))
        return x / math.prod(self.size) if self.how == "Avg" else x, state


@storable
@dataclass(frozen=True, kw_only=True)
class FlattenProgram(Program):
    ranks: ClassVar[tuple[int, ...]] = (3, 5)

    def apply(
        self, params: Params, state: State, x: Array, lengths: Lengths, key: Array | None
    ) -> tuple[Array, State]:
        return x.reshape(*x.shape[:2], math.prod(x.shape[2:])).astype(jnp.float32), state
