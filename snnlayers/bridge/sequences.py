"""Thinc's containers for sequences, to and from one (batch, time, features) array."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from thinc.types import Padded, Ragged

from .host import Host, as_numbers, check_gradient, compact, free_zeros, is_discrete

_EXACT_LENGTHS = 2
_SHORTEST_BUCKET = 16


@dataclass(frozen=True)
class Batch:
    """Samples in the caller's order, and the way back to the container that they came in."""

    data: Host
    lengths: Host | None
    repack: Callable[[Host], Any]
    padded: Host | None = None
    """If `data` was laid out here, the array it is the start of, which is as long as its bucket."""

    def some(self, most: int) -> "Batch":
        """At most so many samples, evenly spaced, since data is often sorted by class."""
        some = slice(None, None, max(1, -(-len(self.data) // most)))
        if self.lengths is None or not len(self.data):
            return unpack(self.data[some])
        return unpack([x[:n] for x, n in zip(self.data[some], self.lengths[some], strict=True)])

    def valid_rows(self, data: Host) -> Host:
        """The valid steps of an array laid out like this batch, as a matrix."""
        if data.ndim == 5:
            data = data.reshape(*data.shape[:2], math.prod(data.shape[2:]))
        if self.lengths is None:
            return data.reshape(int(np.prod(data.shape[:-1])), data.shape[-1])
        return data[_valid(self.lengths, data.shape[1])]

    def from_rows(self, rows: Host) -> Host:
        """The inverse of `valid_rows`."""
        if self.lengths is None:
            return rows.reshape(*self.data.shape[:-1], rows.shape[-1])
        data = np.zeros((*self.data.shape[:2], *rows.shape[1:]), rows.dtype)
        data[_valid(self.lengths, self.data.shape[1])] = rows
        return data


def unpack(X: Any) -> Batch:
    """Read an array, a list of (time, features) arrays, a `Ragged` or a `Padded`."""
    if isinstance(X, Padded):
        order = np.asarray(X.indices)
        places = np.argsort(order)
        return Batch(
            as_numbers(X.data).swapaxes(0, 1)[places],
            np.asarray(X.lengths, np.int32)[places],
            lambda y: Padded(y[order].swapaxes(0, 1).copy(), X.size_at_t, X.lengths, X.indices),  # type: ignore[arg-type]
        )
    if isinstance(X, Ragged):
        rows, lengths = (
            as_numbers(X.dataXd if len(X.data_shape) > 2 else X.data),
            np.asarray(X.lengths, np.int32),
        )
        if lengths.sum() != len(rows) or (lengths < 0).any():
            raise ValueError(f"the lengths of a Ragged must add up to its {len(rows)} rows")
        ends = np.cumsum(lengths).tolist()
        return _laid_out(
            [rows[end - length : end] for end, length in zip(ends, lengths.tolist(), strict=True)],
            rows,
            lambda y: Ragged(y[_valid(lengths, y.shape[1])], X.lengths),  # type: ignore[arg-type]
        )
    if isinstance(X, list | tuple):
        samples = [as_numbers(sample) for sample in X]
        if len({s.shape[1:] for s in samples}) != 1 or samples[0].ndim not in (2, 4):
            shapes = sorted({sample.shape for sample in samples})[:5]
            raise ValueError(
                f"a list must hold (time, features) arrays of one width; got shapes {shapes}"
            )
        sizes, dtype = list(map(len, samples)), np.result_type(*{s.dtype for s in samples})
        return _laid_out(
            samples, samples[0][:0].astype(dtype), lambda y: [y[i, :n] for i, n in enumerate(sizes)]
        )
    return Batch(as_numbers(X), None, lambda y: y)


def _laid_out(samples: list[Host], like: Host, repack: Callable[[Host], Any]) -> Batch:
    lengths = np.array(list(map(len, samples)), np.int32)
    longest = int(lengths.max(initial=0))
    padded = np.zeros((len(samples), _bucket(longest), *like.shape[1:]), like.dtype)
    for row, sample in zip(padded, samples, strict=True):
        row[: len(sample)] = sample
    return Batch(padded[:, :longest], lengths, repack, padded)


class Buckets:
    """Chooses the number of steps to run, so that many lengths need few compilations.

    The first two lengths that a layer meets run as they are, which leaves data of one length
    unpadded. Later ones are padded to a power of two.
    """

    def __init__(self) -> None:
        self._exact: set[int] = set()

    def pad(self, batch: Batch) -> tuple[Host, Host | None]:
        x, lengths, n_steps = batch.data, batch.lengths, batch.data.shape[1]
        if n_steps and lengths is None and len(self._exact) < _EXACT_LENGTHS:
            self._exact.add(n_steps)
        if n_steps == 1 or n_steps in self._exact:
            return compact(x), lengths
        x = compact(x if batch.padded is None else batch.padded)
        lengths = np.full(len(x), n_steps, np.int32) if lengths is None else lengths
        return resize_time(x, _bucket(n_steps)), lengths


class Fitted:
    """A batch as a compiled pass takes it, and the way back. With `buckets`, time may be padded."""

    def __init__(self, batch: Batch, buckets: Buckets | None, wants_dx: bool = True) -> None:
        self.batch, self.needs_dx = batch, wants_dx and not is_discrete(batch.data)
        self.takes_lengths = buckets is not None and has_time(batch.data)
        if buckets is not None and self.takes_lengths:
            self.x, self.lengths = buckets.pad(batch)
        else:
            self.x, self.lengths = compact(batch.data), batch.lengths

    def unpadded(self, y: Host) -> Host:
        return resize_time(y, self.batch.data.shape[1]) if self.takes_lengths and y.ndim > 2 else y

    def output(self, y: Host) -> Any:
        if y.ndim < 3:
            return y
        # Lists and `Ragged` take only the valid steps anyway.
        return self.batch.repack(self.unpadded(y) if self.batch.padded is None else y)

    def gradient_in(self, name: str, dY: Any, shape: tuple[int, ...]) -> Host:
        """The gradient of an output that had `shape` before it went through `output`."""
        if not self.takes_lengths or len(shape) < 3:
            return check_gradient(name, unpack(dY).data, shape)
        given = shape[0], self.batch.data.shape[1], *shape[2:]
        gradient = unpack(dY)
        check_gradient(name, gradient.data, given)
        return resize_time(gradient.data if gradient.padded is None else gradient.padded, shape[1])

    def gradient_out(self, dx: Host | None) -> Any:
        return (
            self.batch.repack(free_zeros(self.batch.data.shape)) if dx is None else self.output(dx)
        )


def has_time(x: Any) -> bool:
    """Whether an array is a sequence, of rows or of images."""
    return x.ndim in (3, 5)


def resize_time(data: Host, n_steps: int) -> Host:
    """Cut a sequence to `n_steps`, or pad it with zeros."""
    if data.shape[1] >= n_steps:
        return np.ascontiguousarray(data[:, :n_steps])
    return np.pad(data, ((0, 0), (0, n_steps - data.shape[1]), *[(0, 0)] * (data.ndim - 2)))


def _bucket(n_steps: int) -> int:
    return max(_SHORTEST_BUCKET, 1 << (n_steps - 1).bit_length()) if n_steps != 1 else 1


def _valid(lengths: Host, n_steps: int) -> Host:
    return np.arange(n_steps) < lengths[:, None]
