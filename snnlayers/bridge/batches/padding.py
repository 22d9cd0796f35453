"""Padding batches and sequences, so that many shapes of input need few compilations."""

import math
from collections import deque
from typing import Any

import numpy as np

from ...arrays import Host
from ...core.masking import has_time
from ...programs.base import Program
from .host import check_gradient, compact, free_zeros, is_discrete
from .sequences import Batch, padded_length, unpack

_EXACT_LENGTHS, _EXACT_SIZES = 2, 3
_STEADY_CALLS = 8
_LARGE_BATCH = 256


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
        if size <= 1 or size in self._sizes:
            return None
        self._padded_sizes.append(size)
        if len(self._sizes) < _EXACT_SIZES or self._padded_sizes.count(size) >= _STEADY_CALLS:
            self._sizes.append(size)
            return None
        step = 1 << (size - 1).bit_length()
        step //= 8 if size > _LARGE_BATCH else 1  # there, twice the memory would matter
        return -(-size // step) * step


class PaddedBatch:
    """A batch as a compiled program takes it, and the way back.

    `lengths` is -1 for each row that was added.
    """

    def __init__(self, batch: Batch, program: Program, buckets: Buckets, pads_batch: bool) -> None:
        self.batch, x, lengths = batch, batch.data, batch.lengths
        self.has_steps = program.takes_lengths and has_time(x)
        self.keeps_steps = self.has_steps and program.keeps_time
        if self.has_steps:
            x, lengths = buckets.pad_time(batch)
        elif not (program.keeps_integers and is_discrete(x)):
            x = compact(x)
        size = (
            buckets.padded_size(len(x))
            if pads_batch and program.has_separate_rows and x.ndim
            else None
        )
        self.has_added_rows = size is not None
        if size is not None:
            x, lengths = _resized(x, 0, size), padded_lengths(x, lengths, size)
        self.x, self.lengths = x, lengths

    def unpadded(self, y: Host) -> Host:
        return self._cut(y, self.keeps_steps)

    def output(self, y: Host) -> Any:
        return self._repacked(y, self.keeps_steps)

    def true_shape(self, shape: tuple[int, ...] | None, n_batches: int) -> tuple[int, ...] | None:
        """That of an array from within one of so many equal batches, without its padding."""
        if not shape:
            return shape
        padded, true = ((len(x) // n_batches, *x.shape[1:2]) for x in (self.x, self.batch.data))
        if self.has_steps and len(shape) > 2 and shape[:2] == padded:
            return *true, *shape[2:]
        if self.keeps_steps and len(shape) > 2 and shape[0] == padded[0]:  # steps were added
            return true[0], true[1] + shape[1] - padded[1], *shape[2:]
        if self.has_steps and shape[0] == math.prod(padded):  # a row for each step
            return math.prod(true), *shape[1:]
        return (true[0], *shape[1:]) if shape[0] == padded[0] else shape

    def first_of(self, n_batches: int) -> Any:
        """The first of so many equal batches, as it was given. Several come only as an array."""
        return self.batch.repack(self.batch.data[: len(self.batch.data) // n_batches])

    def gradient_in(self, name: str, dY: Any, shape: tuple[int, ...]) -> Host:
        """The gradient of an output that had `shape` before it went through `output`."""
        gradient, has_steps = unpack(dY), self.keeps_steps and len(shape) > 2
        n_unpadded = 2 if has_steps else int(self.has_added_rows)
        given = *self.batch.data.shape[:n_unpadded], *shape[n_unpadded:]
        if has_steps:
            given = given[0], given[1] + shape[1] - self.x.shape[1], *given[2:]
        dy = check_gradient(name, gradient.data, given)
        if has_steps:
            dy = _resized(dy if gradient.padded is None else gradient.padded, 1, shape[1])
        return _resized(dy, 0, shape[0]) if self.has_added_rows else dy

    def like_output(self, targets: Host, has_steps: bool) -> Host:
        """Targets with the rows, and perhaps the steps, that were added to the batch."""
        if has_steps and self.keeps_steps:
            targets = _resized(targets, 1, self.x.shape[1])
        return _resized(targets, 0, len(self.x))

    def gradient_out(self, dx: Host | None) -> Any:
        if dx is None:
            return self.batch.repack(free_zeros(self.batch.data.shape))
        return self._repacked(dx, self.has_steps)

    def _cut(self, y: Host, has_steps: bool) -> Host:
        y = y[: len(self.batch.data)] if self.has_added_rows else y
        return _resized(y, 1, self.batch.data.shape[1] + self._added(y)) if has_steps else y

    def _added(self, y: Host) -> int:
        """The steps that the program put after each sample."""
        return y.shape[1] - self.x.shape[1]

    def _repacked(self, y: Host, has_steps: bool) -> Any:
        if has_steps and self.batch.lengths is not None and self._added(y):
            return self.batch.repack_longer(self._cut(y, has_steps), self._added(y))
        # Lists and `Ragged` take only the valid steps anyway.
        y = self._cut(y, has_steps and self.batch.padded is None)
        return self.batch.repack(y) if has_steps else y


def padded_lengths(x: Host, lengths: Host | None, size: int) -> Host:
    """Those of the batch `x`, once it has `size` rows."""
    padded = np.full(size, -1, np.int32)
    padded[: len(x)] = (x.shape[1] if has_time(x) else 1) if lengths is None else lengths
    return padded


def _resized(data: Host, axis: int, size: int) -> Host:
    """Cut an axis to `size`, or pad it with zeros."""
    if data.shape[axis] >= size:
        return np.ascontiguousarray(data[:, :size] if axis else data[:size])
    return np.pad(data, [(0, (size - n) * (i == axis)) for i, n in enumerate(data.shape)])
