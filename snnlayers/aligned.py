"""Arrays that start on a cache line, which vector loads prefer and JAX reads without a copy."""

import ctypes
import math

import numpy as np
from numpy.typing import NDArray

_ALIGNMENT = 64  # bytes


def aligned_empty(shape: tuple[int, ...]) -> NDArray[np.float32]:
    room = np.empty(4 * math.prod(shape) + _ALIGNMENT, np.uint8)
    start = ctypes.addressof(ctypes.c_char.from_buffer(room.data))  # `room.ctypes` is slower
    return np.ndarray(shape, np.float32, room, -start % _ALIGNMENT)
