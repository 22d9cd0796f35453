"""Files in the layout of the Spiking Heidelberg Digits (SHD)."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import checks
from . import hdf5
from .binning import add_sample, empty_counts
from .clock import SAY_THE_UNIT, Clock, Extent, check_assumed_unit, extent_of, ms_per
from .dataset import SpikeDataset, per_sample, read_classes

_BLOCK = 256  # samples
_BYTES_PER_SAMPLE = 200  # for its extent
_LONGEST_SECONDS = 30


class HeidelbergFile:
    """A file whose samples are read and binned only when indexed, so it may be larger than memory.

    >>> file = HeidelbergFile("train.h5")
    >>> fit(model, file)

    It has `spikes/times` and `spikes/units`, ragged or padded, and perhaps `labels`,
    `extra/speaker` and `extra/keys`. It may be packed as a `.gz`. Opening it reads it through once,
    to check it and to find its extent.

    Args:
        bin_width, duration, start, pool, truncate: As in `bin_events`.
        time_unit: That of `spikes/times`, "s" if left out.
        n_channels: By default the highest channel in the file, plus one.
    """

    def __init__(
        self,
        path: str | PathLike[str],
        *,
        bin_width: float = 10.0,
        duration: float | None = None,
        start: float | str | None = None,
        time_unit: str | None = None,
        n_channels: int | None = None,
        pool: int = 1,
        truncate: bool = False,
    ) -> None:
        self.path, self.clock = Path(path).absolute(), Clock(bin_width, duration, start, truncate)
        self.bin_width, self.pool = self.clock.bin_width, checks.count("pool", pool)
        self.ms_per_unit = ms_per(time_unit or "s")
        self._unpacked = hdf5.unpacked(self.path, self)
        with hdf5.open_file(self._unpacked, self.path) as file:
            self._extents, highest = _survey(file, self.path)
            labels, self.speakers = (self._per_sample(file, f) for f in ("labels", "extra/speaker"))
            keys = hdf5.whole(file, "extra/keys", self.path)
            keys = None if keys is None else np.asarray(keys[()])
        self.labels, self.class_names = read_classes(labels, keys, str(path), "extra/keys")
        n_channels = checks.optional_count("n_channels", n_channels) or highest + 1
        if highest >= n_channels:
            raise ValueError(
                f"{path} has events on channel {highest}, beyond n_channels={n_channels}"
            )
        if time_unit is None:
            _check_are_seconds(self._extents, path)
            check_assumed_unit(self._extents, "s", self.bin_width, str(path))
        scales = [self.ms_per_unit] * len(self._extents)
        n_bins = self.clock.count_bins(self._extents, scales, str(path))
        self.n_events = sum(extent.n_events for extent in self._extents)
        self.duration = duration or n_bins * self.bin_width
        self.shape = len(self._extents), n_bins, -(-n_channels // self.pool)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> NDArray[Any]:
        """Counts (samples, bins, channels), for a number, a slice or an array of numbers."""
        chosen = np.arange(len(self))[index]
        wanted, places = np.unique(chosen, return_inverse=True)  # HDF5 reads only in order
        counts = empty_counts(len(wanted), *self.shape[1:])
        with hdf5.open_file(self._unpacked, self.path) as file:
            for first in range(0, len(wanted), _BLOCK):
                block = hdf5.read_events(file, wanted[first : first + _BLOCK], self.path)
                for row, (times, units) in enumerate(block, first):
                    extent = self._extents[wanted[row]]
                    bins, kept = self.clock.bins(times, extent, self.ms_per_unit, self.shape[1])
                    counts = add_sample(counts, row, bins, units[kept] // self.pool)
        return (
            counts if np.array_equal(chosen, wanted) else counts[places.reshape(np.shape(chosen))]
        )

    def load(self) -> SpikeDataset:
        """All the samples, binned into memory."""
        return SpikeDataset(self[:], self.labels, self.speakers, self.class_names, self.bin_width)

    def _per_sample(self, file: Any, field: str) -> NDArray[Any] | None:
        found, name = hdf5.whole(file, field, self.path), f"{self.path}: {field}"
        return None if found is None else per_sample(found, len(self._extents), name)


def load_heidelberg(path: str | PathLike[str], **options: Any) -> SpikeDataset:
    """Bin a whole file into memory. The options are those of `HeidelbergFile`."""
    return HeidelbergFile(path, **options).load()


def _survey(file: Any, name: Path) -> tuple[list[Extent], int]:
    """Each sample's extent, and the highest channel."""
    for field in ("spikes/times", "spikes/units"):
        found = file.get(field)
        if not getattr(found, "shape", None):
            raise ValueError(f"{name} has no {field}, so it is not laid out like SHD")
        if found.ndim != (1 if found.dtype == "O" else 2):
            raise ValueError(
                f"{name}: {field} must have a row of events for each sample; got shape "
                f"{found.shape} of {found.dtype}"
            )
        in_a_block = 32 * min(len(found), _BLOCK) * (found.size // max(1, len(found)))
        checks.fits_in_memory(f"{name}: {field}", _BYTES_PER_SAMPLE * len(found) + in_a_block)
    n_samples = max(len(file["spikes/times"]), len(file["spikes/units"]))
    extents: list[Extent] = []
    highest = 0
    for first in range(0, n_samples, _BLOCK):
        for times, units in hdf5.read_events(file, slice(first, first + _BLOCK), name):
            extents.append(extent_of(times, f"{name}: sample {len(extents)}"))
            highest = max(highest, int(units.max(initial=0)))
    return extents, highest


def _check_are_seconds(extents: list[Extent], path: Any) -> None:
    spans = [float(e.last) - float(e.first) for e in extents if e.n_events > 1]
    if any(isinstance(e.last, np.integer) for e in extents):
        raise ValueError(f"{path} has times in whole numbers, hardly seconds; {SAY_THE_UNIT}")
    if spans and np.median(spans) > _LONGEST_SECONDS:
        raise ValueError(
            f"read in seconds, a sample of {path} lasts {np.median(spans):,.0f} s; {SAY_THE_UNIT}"
        )
