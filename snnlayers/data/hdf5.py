"""Opening an HDF5 file, packed or not, and reading its events."""

from __future__ import annotations

import gzip
import shutil
import tempfile
import weakref
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .. import checks
from .binning import whole_numbers

if TYPE_CHECKING:
    import h5py

_MOST_GZIP_RATIO = 1032
_CHUNK = 1 << 24


def unpacked(path: Path, owner: object) -> Path:
    """The file itself or, for a .gz, a temporary copy that lasts as long as `owner`."""
    if not path.is_file():
        raise FileNotFoundError(f"{path} is not a file")
    if path.suffix.lower() != ".gz":
        return path
    folder = tempfile.mkdtemp(prefix="snnlayers-")
    weakref.finalize(owner, shutil.rmtree, folder, ignore_errors=True)
    copy = Path(folder, path.stem)
    try:
        _check_room(path, min(shutil.disk_usage(folder).free, checks.memory_limit()))
        with gzip.open(path) as packed, copy.open("wb") as plain:
            shutil.copyfileobj(packed, plain, _CHUNK)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is not a whole gzip file: {error}") from error
    return copy


def _check_room(path: Path, room: int) -> None:
    """A gzip file does not state its true size, so one that could be too large is counted."""
    if path.stat().st_size * _MOST_GZIP_RATIO > room:
        with gzip.open(path) as packed:
            packed.seek(room)
            if packed.read(1):
                raise ValueError(
                    f"{path} would unpack to more than the {room / 1e9:,.1f} GB that there is "
                    "room for; unpack it yourself, on a disk that can hold it"
                )


def open_file(path: Path, name: Path) -> h5py.File:
    import h5py  # slow to load, and most programs never need it

    try:
        return h5py.File(path, "r")
    except OSError as error:
        raise ValueError(f"{name} is not a whole HDF5 file") from error


def whole(file: h5py.File, field: str, name: Path) -> Any:
    """A field that is small enough to read, or None. A few bytes can declare any size."""
    found = file.get(field)
    if found is not None and getattr(found, "shape", None) is None:
        raise ValueError(f"{name}: {field} must be an array")
    if found is not None:
        checks.fits_in_memory(f"{name}: {field}", 8 * found.size + found.nbytes)
    return found


def read_events(
    file: h5py.File, rows: Any, name: Path
) -> list[tuple[NDArray[Any], NDArray[np.int64]]]:
    """The times and the channels of some samples."""
    times, units = file["spikes/times"][rows], file["spikes/units"][rows]
    if [np.shape(row) for row in times] != [np.shape(row) for row in units]:
        raise ValueError(f"{name}: spikes/times and spikes/units must be equally long")
    samples = list(zip(times, units, strict=True))
    if times.ndim == 2:
        samples = [_without_padding(*sample, name) for sample in samples]
    return [
        (np.asarray(t, t.dtype.newbyteorder("=")), whole_numbers(u, f"{name}: spikes/units"))
        for t, u in samples
    ]


def _without_padding(times: NDArray[Any], units: NDArray[Any], name: Path) -> tuple[Any, Any]:
    """The rows of a 2-D array are equally long, so all but the longest end in padding."""
    if not len(times) or times.dtype.kind not in "iuf" or units.dtype.kind not in "iuf":
        return times, units
    is_marked = ~np.isfinite(times) | (times == -1) | ~(units >= 0)
    is_filler = is_marked if is_marked[-1] else (times == times[-1]) & (units == units[-1])
    n_events = int(np.flatnonzero(~is_filler).max(initial=-1)) + 1
    if is_marked[-1] and not is_marked[:n_events].any():
        return times[:n_events], units[:n_events]
    # Among times that only rise, zeros at the end cannot be events.
    is_sorted = (times[1:n_events] >= times[: max(n_events - 1, 0)]).all()
    if times[-1] == 0 and units[-1] == 0 and is_sorted and not is_marked.any():
        return times[:n_events], units[:n_events]
    is_in_front = times[0] == 0 and len(times) > 2 and not (times[:3].any() or units[:3].any())
    if is_marked.any() or is_in_front or times[-1] == 0 == units[-1] or len(times) - n_events > 2:
        raise ValueError(
            f"{name}: spikes/times is a 2-D array whose padding cannot be told from events. "
            "Pad the ends of its rows with NaN or -1, or store ragged rows"
        )
    return times, units
