"""Calling a pass on host arrays from inside a JAX program."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from ...arrays import Host
from .memory import prefer_huge_pages


@jax.tree_util.register_static
@dataclass(frozen=True)
class NeededGradients:
    """Which of the costlier gradients the caller has a use for."""

    x: bool
    delay: bool = False
    feedback_delay: bool = False
    coefficients: tuple[int, ...] = ()


def floats(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jnp.float32)


def call_host(host_pass: Callable[[Any, Any], None], given: Any, results: Any) -> Any:
    """`host_pass(given, out)` fills the tree of `floats` in `results`, in XLA's own buffers."""

    def callback(_: Any, out: Any, given: Any) -> None:
        host_pass(jax.tree.map(np.asarray, given), jax.tree.map(_as_output, out))

    return buffer_callback(callback, results)(given)


def _as_output(buffer: Any) -> Host:
    array = np.asarray(buffer)
    prefer_huge_pages(array)
    return array
