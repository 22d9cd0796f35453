"""A weight for every pair of a sender and a receiver, and no delay."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ...arrays import Host
from ..quantities import Weight
from ..types import Frame, Lengths, Signal, Weights
from .base import Synapses


class DenseParams(NamedTuple):
    W: Any


@dataclass(frozen=True, kw_only=True)
class Dense(Synapses):
    def values(self) -> Any:
        return DenseParams(Weight())

    def step(self, params: Any, state: Any, spikes: Frame) -> tuple[Frame, Any]:
        return project(spikes, params.W), state

    def run(self, params: Any, state: Any, x: Signal, lengths: Lengths) -> tuple[Signal, Any]:
        return project(x, params.W), state

    def fan_out(self, params: Any, input_shape: tuple[int, ...], n_outputs: int) -> Any:
        return count_receivers(params.W)


def count_receivers(weight: Weights) -> Host:
    return np.count_nonzero(weight, axis=0)


def project(x: Array, weight: Weights) -> Array:
    """`x @ weight.T`, in full precision on every device."""
    x = x.astype(weight.dtype)
    if x.ndim > 1 and x.size == x.shape[-1]:  # for one row, XLA would first transpose the weights
        return jnp.matmul(weight, x.ravel(), precision="highest").reshape(
            *x.shape[:-1], len(weight)
        )
    # In a scan, reverse mode might keep a transposed copy of the weights for every step.
    return jax.lax.dot_general(x, weight, (((x.ndim - 1,), (1,)), ((), ())), "highest")
