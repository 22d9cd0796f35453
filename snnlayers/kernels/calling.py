"""Calling a pass on host arrays from inside a JAX program."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from ..core.types import Params
from .memory import Host, prefer_huge_pages

Arrays = dict[str, Host]


@jax.tree_util.register_static
@dataclass(frozen=True)
class Wanted:
    """Which of the costlier gradients the caller has a use for."""

    x: bool
    delays: tuple[str, ...] = ()
    coefficients: tuple[str, ...] = ()


def as_signal(x: jax.Array) -> jax.Array:
    """The kernels read bytes and float32."""
    return x if x.dtype == jnp.uint8 else x.astype(jnp.float32)


def call_host(
    host_pass: Callable[[Arrays, Arrays], None], given: Params, shapes: dict[str, Any]
) -> Params:
    """`host_pass(given, out)` fills float32 arrays of `shapes`, in XLA's own buffers."""

    def callback(_: Any, out: dict[str, Any], given: dict[str, Any]) -> None:
        inputs, outputs = ({k: np.asarray(v) for k, v in part.items()} for part in (given, out))
        for array in outputs.values():
            prefer_huge_pages(array)
        host_pass(inputs, outputs)

    results = {name: jax.ShapeDtypeStruct(shape, jnp.float32) for name, shape in shapes.items()}
    return buffer_callback(callback, results)(given)
