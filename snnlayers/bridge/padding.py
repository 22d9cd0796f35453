"""Padding batches and sequences, so that many shapes of input need few compilations."""

from collections import deque
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

import numpy as np

from ..context import setting
from .borrowing import safe_to_keep
from .host import Host, check_gradient, compact, free_zeros, is_discrete
from .sequences import Batch, has_time, padded_length, unpack

_EXACT_LENGTHS, _EXACT_SIZES = 2, 3
_STEADY_CALLS = 8
_LARGE_BATCH = 256

_STEADY = ContextVar("snnlayers_steady_sizes", default=False)


def steady_batch_sizes() -> AbstractContextManager[None]:
    """Within the block batches are not padded, so their bits do not depend on earlier calls."""
    return setting(_STEADY, True)


class Buckets:
    """Chooses the numbers of steps and of samples to run.

    The first few that a layer meets run as they are, which leaves data of one shape unpadded, and
    so does a batch size that keeps coming. Others are padded to a power of two.
    """

    def __init__(self) -> None:
        self._lengths: set[int] = set()
        self._sizes: deque[int] = deque(maxlen=4 * _EXACT_SIZES)
        self._padded_sizes: deque[int] = deque(maxlen=2 * _STEADY_CALLS)

    def pad_time(self, batch: Batch) -> tuple[Host, Host | None]:
        x, lengths, n_steps = batch.data, batch.lengths, batch.data.shape[1]
        if n_steps and lengths is None and len(self._lengths) < _EXACT_LENGTHS:
            self._lengths.add(n_steps)
        if n_steps == 1 or n_steps in self._lengths:
            return compact(x), lengths
        x = compact(x if batch.padded is None else batch.padded)
        lengths = np.full(len(x), n_steps, np.int32) if lengths is None else lengths
        return _resized(x, 1, padded_length(n_steps)), lengths

    def padded_size(self, size: int) -> int | None:
        """None is to run the batch as it is."""
        if size <= 1 or size in self._sizes or _STEADY.get():
            return None
        self._padded_sizes.append(size)
        if len(self._sizes) < _EXACT_SIZES or self._padded_sizes.count(size) >= _STEADY_CALLS:
            self._sizes.append(size)
            return None
        step = 1 << (size - 1).bit_length()
        step //= 8 if size > _LARGE_BATCH else 1  # there, twice the memory would matter
        return -(-size // step) * step


class Fitted:
    """A batch as a compiled pass takes it, and the way back.

    If the batch was padded, `present` is 1 for each row that is a sample, and else 0.
    `is_discarded` says that it is `fit`'s own, which nobody wants a gradient for or writes to.
    """

    def __init__(
        self,
        batch: Batch,
        buckets: Buckets,
        is_train: bool,
        is_discarded: bool,
        *,
        pads_time: bool = True,
        pads_batch: bool = True,
    ) -> None:
        self.batch, self.needs_dx = batch, not is_discarded and not is_discrete(batch.data)
        self.takes_lengths = pads_time and has_time(batch.data)
        if self.takes_lengths:
            self.x, self.lengths = buckets.pad_time(batch)
        else:
            self.x, self.lengths = compact(batch.data), batch.lengths
        self.present: Host | None = None
        if pads_batch and self.x.ndim and (size := buckets.padded_size(len(self.x))):
            self.present = _resized(np.ones(len(self.x), np.int32), 0, size)
            self.x = _resized(self.x, 0, size)
            self.lengths = None if self.lengths is None else _resized(self.lengths, 0, size)
        if is_train and not is_discarded and batch.padded is None:
            self.x = safe_to_keep(self.x, batch.data)

    @property
    def row_lengths(self) -> Host | None:
        """`lengths`, with 0 for a row that is padding. A row without time has length 1."""
        if self.lengths is not None or self.present is None:
            return self.lengths
        return self.present * (self.x.shape[1] if has_time(self.x) else 1)

    def unpadded(self, y: Host) -> Host:
        return _resized(y, 1, self.batch.data.shape[1]) if self.takes_lengths and y.ndim > 2 else y

    def output(self, y: Host) -> Any:
        if self.present is not None:
            y = y[: len(self.batch.data)]
        if y.ndim < 3:
            return y
        # Lists and `Ragged` take only the valid steps anyway.
        return self.batch.repack(self.unpadded(y) if self.batch.padded is None else y)

    def gradient_in(self, name: str, dY: Any, shape: tuple[int, ...]) -> Host:
        """The gradient of an output that had `shape` before it went through `output`."""
        gradient, has_steps = unpack(dY), self.takes_lengths and len(shape) > 2
        n_unpadded = 2 if has_steps else int(self.present is not None)
        given = *self.batch.data.shape[:n_unpadded], *shape[n_unpadded:]
        dy = check_gradient(name, gradient.data, given)
        if has_steps:
            dy = _resized(dy if gradient.padded is None else gradient.padded, 1, shape[1])
        return dy if self.present is None else _resized(dy, 0, shape[0])

    def gradient_out(self, dx: Host | None) -> Any:
        return (
            self.batch.repack(free_zeros(self.batch.data.shape)) if dx is None else self.output(dx)
        )


def _resized(data: Host, axis: int, size: int) -> Host:
    """Cut an axis to `size`, or pad it with zeros."""
    if data.shape[axis] >= size:
        return np.ascontiguousarray(data[:, :size] if axis else data[:size])
    return np.pad(data, [(0, (size - n) * (i == axis)) for i, n in enumerate(data.shape)])
