"""Files in the layout of the Spiking Heidelberg Digits (SHD)."""

from __future__ import annotations

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .. import checks
from .binning import add_sample, check_in_time, check_times, count_bins, empty_counts, whole_numbers

if TYPE_CHECKING:
    import h5py

_BLOCK = 256  # samples


@dataclass(frozen=True)
class SpikeDataset:
    """Binned recordings. `labels`, `speakers` and `class_names` are None if the file has none."""

    spikes: NDArray[Any]
    """Counts, (samples, bins, channels): uint8, or wider if a count needs it."""
    labels: NDArray[np.int64] | None
    speakers: NDArray[Any] | None
    class_names: list[str] | None
    bin_width: float

    def with_channels(self, n_channels: int) -> SpikeDataset:
        """The same data, with silent channels added to make up `n_channels`."""
        extra = checks.count("n_channels", n_channels, self.spikes.shape[2]) - self.spikes.shape[2]
        return (
            replace(self, spikes=np.pad(self.spikes, ((0, 0), (0, 0), (0, extra))))
            if extra
            else self
        )


class HeidelbergFile:
    """A file whose samples are read and binned only when indexed, so it may be larger than memory.

    >>> file = HeidelbergFile("train.h5")
    >>> fit(model, file)

    It has ragged `spikes/times` (seconds) and `spikes/units`, and perhaps `labels`, `extra/speaker`
    and `extra/keys`. Opening it reads it through once, to check it and to find its extent.

    Args:
        bin_width: In ms.
        duration: In ms. By default it reaches to the file's last event.
        n_channels: By default the highest channel in the file, plus one.
        pool: Add up this many neighbouring channels.
        truncate: Drop events after `duration`. Without this they are an error.
    """

    def __init__(
        self,
        path: str | PathLike[str],
        *,
        bin_width: float = 10.0,
        duration: float | None = None,
        n_channels: int | None = None,
        pool: int = 1,
        truncate: bool = False,
    ) -> None:
        self.path, self.bin_width = Path(path).absolute(), checks.positive("bin_width", bin_width)
        self.pool, self.truncate = checks.count("pool", pool), truncate
        with _open(self.path) as file:
            n_samples, last, highest = _survey(file)
            labels, self.speakers = (
                _per_sample(file, name, n_samples) for name in ("labels", "extra/speaker")
            )
            self.class_names = (
                file["extra/keys"].asstr("utf-8")[:].tolist() if "extra/keys" in file else None
            )
        self.labels = None if labels is None else whole_numbers(labels, f"{path}: labels")
        n_channels = checks.optional_count("n_channels", n_channels) or highest + 1
        if highest >= n_channels:
            raise ValueError(
                f"{path} has events on channel {highest}, beyond n_channels={n_channels}"
            )
        self.duration = (
            1000 * float(last) if duration is None else checks.positive("duration", duration)
        )
        if not truncate:
            check_in_time(np.reshape(last, 1), 1000, self.duration, str(path))
        self.shape = n_samples, count_bins(self.duration, bin_width), -(-n_channels // self.pool)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> NDArray[Any]:
        """Counts (samples, bins, channels), for a number, a slice or an array of numbers."""
        chosen = np.arange(len(self))[index]
        wanted, places = np.unique(chosen, return_inverse=True)  # HDF5 reads only in order
        counts = empty_counts(len(wanted), *self.shape[1:])
        with _open(self.path) as file:
            for first in range(0, len(wanted), _BLOCK):
                for row, (times, units) in enumerate(
                    _read_events(file, wanted[first : first + _BLOCK]), first
                ):
                    settings = units // self.pool, self.bin_width, self.duration, self.truncate
                    counts = add_sample(counts, row, times, 1000, *settings)
        return (
            counts if np.array_equal(chosen, wanted) else counts[places.reshape(np.shape(chosen))]
        )


def load_heidelberg(path: str | PathLike[str], **options: Any) -> SpikeDataset:
    """Bin a whole file into memory. The options are those of `HeidelbergFile`."""
    file = HeidelbergFile(path, **options)
    return SpikeDataset(file[:], file.labels, file.speakers, file.class_names, file.bin_width)


def _open(path: Path) -> h5py.File:
    import h5py  # slow to load, and most programs never need it

    if not path.is_file():
        raise FileNotFoundError(f"{path} is not a file")
    try:
        return h5py.File(path, "r")
    except OSError as error:
        raise ValueError(f"{path} is not a whole HDF5 file (unpack it if it is a .gz)") from error


def _survey(file: h5py.File) -> tuple[int, Any, int]:
    """The number of samples, the last time as the file holds it, and the highest channel."""
    for name in ("spikes/times", "spikes/units"):
        if not getattr(file.get(name), "shape", None):
            raise ValueError(f"{file.filename} has no {name}, so it is not laid out like SHD")
    n_samples, last, highest = max(len(file["spikes/times"]), len(file["spikes/units"])), 0.0, 0
    for first in range(0, n_samples, _BLOCK):
        for sample, (times, units) in enumerate(
            _read_events(file, slice(first, first + _BLOCK)), first
        ):
            check_times(times, f"{file.filename}: sample {sample}")
            last, highest = max(last, times.max(initial=0)), max(highest, int(units.max(initial=0)))
    return n_samples, last, highest


def _read_events(file: h5py.File, rows: Any) -> list[tuple[NDArray[Any], NDArray[np.int64]]]:
    seconds, units = file["spikes/times"][rows], file["spikes/units"][rows]
    if [times.shape for times in seconds] != [channels.shape for channels in units]:
        raise ValueError(f"{file.filename}: spikes/times and spikes/units must be equally long")
    name = f"{file.filename}: spikes/units"
    return [(times, whole_numbers(row, name)) for times, row in zip(seconds, units, strict=True)]


def _per_sample(file: h5py.File, name: str, n_samples: int) -> NDArray[Any] | None:
    if name not in file:
        return None
    if (shape := getattr(file[name], "shape", None)) != (n_samples,):
        raise ValueError(
            f"{file.filename}: {name} must have one entry for each of {n_samples} samples; "
            f"got shape {shape}"
        )
    return file[name][:]
