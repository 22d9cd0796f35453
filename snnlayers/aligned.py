"""Arrays that start on a cache line, which vector loads prefer and JAX reads without a copy."""

import ctypes
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

_ALIGNMENT = 64  # bytes


def aligned_empty(shape: tuple[int, ...], dtype: Any = np.float32) -> NDArray[Any]:
    room = np.empty(np.dtype(dtype).itemsize * math.prod(shape) + _ALIGNMENT, np.uint8)
    start = ctypes.addressof(ctypes.c_char.from_buffer(room.data))  # `room.ctypes` is slower
    return np.ndarray(shape, dtype, room, -start % _ALIGNMENT)
