"""Working arrays laid out for vector loads."""

import ctypes
import math
import mmap
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .simd import TILE

Floats: TypeAlias = NDArray[np.float32]
Ints: TypeAlias = NDArray[np.int32]
Host: TypeAlias = NDArray[Any]

_LINE = 16  # floats in a cache line
_FRESH_BYTES = 30 * 2**20  # a buffer this large comes straight from the system at every step


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def padded_empty(*shape: int) -> Floats:
    """An array whose rows start on cache lines and run on to whole tiles, or a little further."""
    # An odd number of lines per row spreads a column over all of the cache's sets.
    shape = (*shape[:-1], round_up(shape[-1], TILE) + _LINE)
    size = math.prod(shape)
    flat = np.empty(size + _LINE, np.float32)
    skip = -flat.ctypes.data // flat.itemsize % _LINE
    return flat[skip : skip + size].reshape(shape)


def padded_zeros(*shape: int) -> Floats:
    array = padded_empty(*shape)
    array.fill(0)
    return array


def padded_copy(values: Host) -> Floats:
    array = padded_empty(*values.shape)
    array[..., : values.shape[-1]] = values
    array[..., values.shape[-1] :] = 0
    return array


def clear_padding(x: Host, lengths: Ints) -> None:
    """Zero each sample of a (batch, time, ...) array past its length."""
    if lengths.min() < x.shape[1]:
        x[np.arange(x.shape[1]) >= lengths[:, None]] = 0


def prefer_huge_pages(array: Host) -> None:
    """Spare a fresh buffer most of its page faults, as NumPy does for its own on Linux."""
    if array.nbytes >= _FRESH_BYTES and hasattr(mmap, "MADV_HUGEPAGE"):
        skip = -array.ctypes.data % mmap.PAGESIZE
        start, size = (
            ctypes.c_void_p(array.ctypes.data + skip),
            ctypes.c_size_t(array.nbytes - skip),
        )
        ctypes.CDLL(None).madvise(start, size, mmap.MADV_HUGEPAGE)
