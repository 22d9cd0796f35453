"""NumPy arrays: reading a user's, and making ones that start on a cache line."""

import ctypes
import math
from typing import Any, TypeAlias

import jax
import numpy as np
from numpy.typing import NDArray

Host: TypeAlias = NDArray[Any]

_ALIGNMENT = 64  # bytes; vector loads prefer it, and JAX reads such an array without a copy


def as_numbers(values: Any, name: str = "the input") -> Host:
    if type(values) is not np.ndarray and np.ma.is_masked(values):
        raise ValueError(f"{name} has masked entries, which would be used; fill or remove them")
    if type(values).__module__.startswith("cupy"):
        raise TypeError(
            f"{name} is a CuPy array, and snnlayers takes NumPy arrays. JAX finds a GPU by itself, "
            "so leave out Thinc's require_gpu() and prefer_gpu()"
        )
    array = np.asarray(values)
    if array.dtype.kind not in "biuf" and array.dtype != jax.dtypes.bfloat16:
        raise TypeError(f"{name} must hold bools, integers or floats; got dtype {array.dtype}")
    return array


def aligned_empty(shape: tuple[int, ...], dtype: Any = np.float32) -> Host:
    room = np.empty(np.dtype(dtype).itemsize * math.prod(shape) + _ALIGNMENT, np.uint8)
    start = ctypes.addressof(ctypes.c_char.from_buffer(room.data))  # `room.ctypes` is slower
    return np.ndarray(shape, dtype, room, -start % _ALIGNMENT)


def numpy_for(*arrays: Any) -> Any:
    """`numpy.ma` if any of them has a mask, which NumPy's own functions would drop."""
    return np.ma if any(map(np.ma.isMaskedArray, arrays)) else np
