"""Files in the layout of the Spiking Heidelberg Digits (SHD)."""

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from .. import checks
from .binning import add_sample, count_bins, empty_counts


@dataclass(frozen=True)
class SpikeDataset:
    """Binned recordings. `labels`, `speakers` and `class_names` are None if the file has none."""

    spikes: NDArray[Any]
    """Counts, (samples, bins, channels): uint8, or wider if a count needs it."""
    labels: NDArray[np.int64] | None
    speakers: NDArray[Any] | None
    class_names: list[str] | None
    bin_width: float

    def with_channels(self, n_channels: int) -> "SpikeDataset":
        """The same data, with silent channels added to make up `n_channels`."""
        extra = checks.count("n_channels", n_channels, self.spikes.shape[2]) - self.spikes.shape[2]
        return (
            replace(self, spikes=np.pad(self.spikes, ((0, 0), (0, 0), (0, extra))))
            if extra
            else self
        )


def load_heidelberg(
    path: str | PathLike[str],
    *,
    bin_width: float = 10.0,
    duration: float | None = None,
    n_channels: int | None = None,
    truncate: bool = False,
) -> SpikeDataset:
    """Read ragged `spikes/times` (seconds) and `spikes/units`, and count the events into bins.

    Args:
        bin_width: In ms.
        duration: In ms. By default it reaches to the file's last event.
        n_channels: By default the highest channel in the file, plus one.
        truncate: Drop events after `duration`. Without this they are an error.
    """
    bin_width = checks.positive("bin_width", bin_width)
    n_channels = checks.optional_count("n_channels", n_channels)
    with _open(Path(path)) as file:
        seconds, channels = _read_events(file)
        labels, speakers = (
            _per_sample(file, name, len(seconds)) for name in ("labels", "extra/speaker")
        )
        names = file["extra/keys"].asstr("utf-8")[:].tolist() if "extra/keys" in file else None
    if labels is not None:
        labels = _whole_numbers(labels, f"{path}: labels")

    last = max((float(times.max()) for times in seconds if times.size), default=0.0)
    highest = max((int(units.max()) for units in channels if units.size), default=0)
    if n_channels is not None and highest >= n_channels:
        raise ValueError(f"{path} has events on channel {highest}, beyond n_channels={n_channels}")
    end = last if duration is None else checks.positive("duration", duration) / 1000
    counts = empty_counts(
        len(seconds), count_bins(1000 * end, bin_width), n_channels or highest + 1
    )

    for sample, (times, units) in enumerate(zip(seconds, channels, strict=True)):
        # Compared in the file's own precision: in float16, 0.7 s is 0.7002 s.
        late = times > min(end, last)
        if late.any() and not truncate:
            raise ValueError(
                f"{path} has events until {1000 * last:.1f} ms, after duration={duration:g}; "
                "give a longer duration, or truncate=True to drop them"
            )
        milliseconds = 1000 * times[~late].astype(np.float64)
        counts = add_sample(counts, sample, milliseconds, units[~late], bin_width)
    return SpikeDataset(counts, labels, speakers, names, bin_width)


def _open(path: Path) -> h5py.File:
    if not path.is_file():
        raise FileNotFoundError(f"{path} is not a file")
    try:
        return h5py.File(path, "r")
    except OSError as error:
        raise ValueError(f"{path} is not a whole HDF5 file (unpack it if it is a .gz)") from error


def _read_events(file: h5py.File) -> tuple[list[NDArray[Any]], list[NDArray[np.int64]]]:
    for name in ("spikes/times", "spikes/units"):
        if not isinstance(file.get(name), h5py.Dataset) or not file[name].shape:
            raise ValueError(f"{file.filename} has no {name}, so it is not laid out like SHD")
    seconds, units = list(file["spikes/times"][:]), list(file["spikes/units"][:])
    if [times.shape for times in seconds] != [channels.shape for channels in units]:
        raise ValueError(f"{file.filename}: spikes/times and spikes/units must be equally long")
    for sample, times in enumerate(seconds):
        if times.ndim != 1 or not (np.isfinite(times) & (times >= 0)).all():
            raise ValueError(
                f"{file.filename}: sample {sample} must be a list of finite times of at least 0"
            )
    return seconds, [_whole_numbers(row, f"{file.filename}: spikes/units") for row in units]


def _per_sample(file: h5py.File, name: str, n_samples: int) -> NDArray[Any] | None:
    if name not in file:
        return None
    if file[name].shape != (n_samples,):
        raise ValueError(
            f"{file.filename}: {name} must have one entry for each of {n_samples} samples; "
            f"got shape {file[name].shape}"
        )
    return file[name][:]


def _whole_numbers(values: NDArray[Any], name: str) -> NDArray[np.int64]:
    if values.dtype.kind not in "iuf" or not ((values >= 0) & (values == np.floor(values))).all():
        raise ValueError(f"{name} must be whole numbers of at least 0")
    return values.astype(np.int64)
