"""Arrays on their way between NumPy, where Thinc keeps them, and JAX."""

import math
import mmap
from typing import Any

import jax
import numpy as np

from ...arrays import Host, aligned_empty

LARGE = 1 << 17  # bytes; below this, copying or clearing costs less than avoiding it

# Until glibc has freed a block this large, it returns each step's buffers to the system and faults
# them in again, which can double a step's time. The block itself is never touched.
np.empty(32 * 2**20 - 8192, np.uint8)


def aligned_copy(values: Host, dtype: Any = np.float32) -> Host:
    """A copy that JAX can read where it lies."""
    copy = aligned_empty(values.shape, dtype)
    copy[...] = values
    return copy


def is_discrete(array: Host) -> bool:
    """Bools and integers have no gradient."""
    return array.dtype.kind in "biu"


def compact(array: Host) -> Host:
    """Bools and bytes as bytes, which are a quarter of the traffic; all else as float32."""
    return array.astype(np.uint8 if array.dtype.char in "?B" else np.float32, copy=False)


def to_host(result: jax.Array) -> Host:
    """Wait for a jitted call's result and return it as a writable float32 array."""
    view = np.asarray(result)
    if view.dtype == np.float32 and view.nbytes >= LARGE and view.flags.c_contiguous:
        return np.asarray(_Adopted(view))
    return np.array(view, np.float32, order="C")


def is_result(array: Any) -> bool:
    """Whether an array lies in a buffer that `to_host` took over."""
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, _Adopted)


class _Adopted:
    """Writable access to a result's buffer. XLA gives each result its own, and JAX drops it."""

    def __init__(self, view: Host) -> None:
        self.owner = view
        self.__array_interface__ = view.__array_interface__ | {"data": (view.ctypes.data, False)}


def free_zeros(shape: tuple[int, ...]) -> Host:
    """Float32 zeros that take neither time nor memory until they are touched."""
    n_bytes = 4 * math.prod(shape)
    if n_bytes < LARGE:
        return np.zeros(shape, np.float32)
    return np.frombuffer(mmap.mmap(-1, n_bytes, access=mmap.ACCESS_COPY), np.float32).reshape(shape)


def check_gradient(layer_name: str, dy: Host, shape: tuple[int, ...]) -> Host:
    if dy.shape != shape:
        raise ValueError(
            f"{layer_name}: the gradient must have the output's shape {shape}; got {dy.shape}"
        )
    return dy
