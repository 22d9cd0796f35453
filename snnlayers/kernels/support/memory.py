"""Working arrays laid out for vector loads."""

import ctypes
import mmap
from functools import reduce
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...arrays import Host, aligned_empty
from .simd import LINE, NARROW, TILE

Floats: TypeAlias = NDArray[np.float32]
Ints: TypeAlias = NDArray[np.int32]

_FEW_STEPS = 40
_FRESH_BYTES = 4 * 2**20  # a buffer this large may well come straight from the system


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def padded_width(width: int) -> int:
    # An odd number of lines per row spreads a column over all of the cache's sets.
    return NARROW if width <= NARROW else round_up(width, TILE) + LINE


def padded_empty(*shape: int) -> Floats:
    """An array whose rows start on cache lines and run on to whole tiles, or a little further."""
    return aligned_empty((*shape[:-1], padded_width(shape[-1])))


def padded_zeros(*shape: int) -> Floats:
    array = padded_empty(*shape)
    array.fill(0)
    return array


def padded_copy(values: Host) -> Floats:
    array = padded_empty(*values.shape)
    array[..., : values.shape[-1]] = values
    array[..., values.shape[-1] :] = 0
    return array


def repeated(row: Floats, n_rows: int) -> Floats:
    """Like `np.broadcast_to`, in a fraction of its time."""
    return np.ndarray((n_rows, len(row)), np.float32, row, 0, (0, row.itemsize))


def are_whole(lengths: Ints, x: Host) -> bool:
    return lengths[lengths.argmin()] >= x.shape[1]  # `min` is several times slower


def clear_padding(x: Host, lengths: Ints) -> None:
    """Zero each sample of a (batch, time, ...) array past its length."""
    if are_whole(lengths, x):
        return
    if x.shape[1] < _FEW_STEPS:
        x[np.arange(x.shape[1]) >= lengths[:, None]] = 0
    else:  # a mask costs for every step, and a slice only for every sample
        for sample, length in zip(x, lengths.tolist(), strict=True):
            sample[length:] = 0


def prefer_huge_pages(array: Host) -> None:
    """Spare a fresh buffer most of its page faults, as NumPy does for its own on Linux."""
    if array.nbytes >= _FRESH_BYTES and hasattr(mmap, "MADV_HUGEPAGE"):
        skip = -array.ctypes.data % mmap.PAGESIZE
        start, size = (
            ctypes.c_void_p(array.ctypes.data + skip),
            ctypes.c_size_t(array.nbytes - skip),
        )
        ctypes.CDLL(None).madvise(start, size, mmap.MADV_HUGEPAGE)


def add_up(shares: list[Floats]) -> Floats:
    """Their sum, in the place of the first."""
    return reduce(np.ndarray.__iadd__, shares)
