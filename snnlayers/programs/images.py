"""The programs for sequences of images, (batch, time, channels, height, width)."""

import math
from dataclasses import dataclass
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ..core.ensemble import Ensemble, EnsembleParams, EnsembleState
from ..core.gradients import tangent_of
from ..core.quantities import Quantity
from ..core.synapses.convolution import Convolution
from ..core.types import Lengths, Values
from .base import LayerProgram, Options, Result
from .ensembles import WeightedProgram, simulator


@dataclass(frozen=True, kw_only=True)
class ConvProgram(WeightedProgram):
    ranks = (5,)

    synapses: Convolution
    bias: bool = True

    def width(self, shape: tuple[int, ...]) -> int:
        return shape[2]

    def describe_quantities(self) -> dict[str, Quantity]:
        return self.synapses.values()._asdict() | {"b": Quantity(("nO",), learned=self.bias)}

    def apply(
        self,
        params: Values,
        state: Any,
        x: Array,
        lengths: Lengths,
        key: Array | None,
        options: Options,
    ) -> Result:
        parts = Ensemble(self.synapses), EnsembleParams(self.synapses.bind(params), params["b"])
        # Each step stands alone, so those past a sample's length are not worth a mask.
        return Result(simulator(options)(*parts, EnsembleState(), x, None).y)


@dataclass(frozen=True, kw_only=True)
class PoolProgram(LayerProgram):
    ranks = (5,)
    how: str
    size: tuple[int, int]
    stride: tuple[int, int]
    padding: tuple[int, int]

    def apply(
        self,
        params: Values,
        state: Any,
        x: Array,
        lengths: Lengths,
        key: Array | None,
        options: Options,
    ) -> Result:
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
        return Result(x / math.prod(self.size) if self.how == "Avg" else x)


@dataclass(frozen=True, kw_only=True)
class FlattenProgram(LayerProgram):
    ranks = (3, 5)

    def apply(
        self,
        params: Values,
        state: Any,
        x: Array,
        lengths: Lengths,
        key: Array | None,
        options: Options,
    ) -> Result:
        return Result(x.reshape(*x.shape[:2], math.prod(x.shape[2:])).astype(jnp.float32))
