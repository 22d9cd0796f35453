"""Thinc's containers for sequences, to and from one (batch, time, features) array."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from thinc.api import NumpyOps
from thinc.types import Padded, Ragged

from ...arrays import Host, as_numbers

_SHORTEST_BUCKET = 16


class Batch(NamedTuple):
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

    def repack_longer(self, y: Host, n_steps: int) -> Any:
        """`repack` for samples of unequal lengths that have each grown by `n_steps`."""
        lengths, given = self.all_lengths() + n_steps, self.repack(self.data)
        samples: Any = [sample[:length] for sample, length in zip(y, lengths, strict=True)]
        if isinstance(given, Ragged):
            return Ragged(np.concatenate(samples), lengths)  # type: ignore[arg-type]
        return NumpyOps().list2padded(samples) if isinstance(given, Padded) else samples

    def all_lengths(self) -> Host:
        """`lengths`, spelt out where it is None."""
        return np.full(len(self.data), self.data.shape[1]) if self.lengths is None else self.lengths

    def valid_rows(self, data: Host) -> Host:
        """The valid steps of an array laid out like this batch, as a matrix."""
        if data.ndim == 5:
            data = data.reshape(*data.shape[:2], math.prod(data.shape[2:]))
        if self.lengths is None:
            return data.reshape(int(np.prod(data.shape[:-1])), data.shape[-1])
        return data[_valid(self.lengths, data.shape[1])]

    def from_rows(self, rows: Host) -> Host:
        """The inverse of `valid_rows`."""
        if self.data.ndim == 5:
            rows = rows.reshape(len(rows), *self.data.shape[2:])
        if self.lengths is None:
            return rows.reshape(*self.data.shape[:-1], rows.shape[-1])
        data = np.zeros((*self.data.shape[:2], *rows.shape[1:]), rows.dtype)
        data[_valid(self.lengths, self.data.shape[1])] = rows
        return data


def unpack(X: Any) -> Batch:
    """Read an array, a list of (time, features) arrays, a `Ragged` or a `Padded`."""
    if type(X) is np.ndarray:
        return Batch(as_numbers(X), None, _as_it_is)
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
    return Batch(as_numbers(X), None, _as_it_is)


def _as_it_is(y: Host) -> Host:
    return y


def _laid_out(samples: list[Host], like: Host, repack: Callable[[Host], Any]) -> Batch:
    lengths = np.array(list(map(len, samples)), np.int32)
    longest = int(lengths.max(initial=0))
    padded = np.zeros((len(samples), padded_length(longest), *like.shape[1:]), like.dtype)
    for row, sample in zip(padded, samples, strict=True):
        row[: len(sample)] = sample
    return Batch(padded[:, :longest], lengths, repack, padded)


def padded_length(n_steps: int) -> int:
    return max(_SHORTEST_BUCKET, 1 << (n_steps - 1).bit_length()) if n_steps != 1 else 1


def _valid(lengths: Host, n_steps: int) -> Host:
    return np.arange(n_steps) < lengths[:, None]
