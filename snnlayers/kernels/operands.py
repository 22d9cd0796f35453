"""What the fused kernels are given, and what they give back. Arrays are JAX's or NumPy's."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array


class Wires(NamedTuple):
    """Synapses as the kernels take them."""

    W: Any
    delay: Any = None
    """In steps. It is there only to be differentiated."""
    steps: Any = None
    spikes: Any = None
    """For feedback without delays, the outputs of the step before the first."""
    taps: Any = None


class Stage(NamedTuple):
    """`build` makes the object that delivers, from the `wires` as NumPy arrays."""

    build: Callable[[Wires], Any]
    wires: Wires


class Inputs(NamedTuple):
    """The same fields hold the gradients. What an ensemble lacks, or nobody needs, is None."""

    x: Any
    lengths: Any
    synapses: Any
    bias: Any
    variables: Any
    """(sample, variable, neuron)"""
    coefficients: Any
    feedback: Any


class Outputs(NamedTuple):
    y: Any
    variables: Any
    current: Any = None
    """The neurons' whole input, which the backward pass replays them from."""


def as_signal(x: Array) -> Array:
    """The kernels read bytes and float32."""
    return x if x.dtype == jnp.uint8 else x.astype(jnp.float32)
