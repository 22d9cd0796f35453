"""Arrays that are already binned, in a NumPy .npz file."""

import zipfile
import zlib
from os import PathLike
from typing import Any

import numpy as np

from .. import checks
from .dataset import SpikeDataset, per_sample, read_classes

_NAMES = {
    "spikes": ("spikes", "x", "data", "inputs"),
    "labels": ("labels", "label", "y", "targets"),
    "class_names": ("class_names", "classes", "keys"),
    "bin_width": ("bin_width",),
}


def load_binned(path: str | PathLike[str], *, bin_width: float | None = None) -> SpikeDataset:
    """Read `spikes` (samples, bins, channels), and any `labels`, `class_names` and `bin_width`.

    The first two may also be called `X` and `y`. Frames are flattened into channels. `bin_width`
    says how many ms a bin is, if the file does not.
    """
    arrays = _read(path)
    spikes = arrays["spikes"]
    if spikes.ndim < 3 or spikes.dtype.kind not in "biuf":
        raise ValueError(
            f"{path}: the spikes must be numbers of shape (samples, bins, channels); "
            f"got {spikes.dtype} of shape {spikes.shape}"
        )
    if spikes.dtype.kind == "f" and not np.isfinite(spikes).all():
        raise ValueError(f"{path}: the spikes hold NaN or infinity; pad with zeros")
    labels = arrays.get("labels")
    if labels is not None:
        if labels.ndim == 2 and min(labels.shape) > 1 and _are_one_hot(labels):
            labels = labels.argmax(axis=1)
        labels = per_sample(labels, len(spikes), f"{path}: labels")
    labels, names = read_classes(labels, arrays.get("class_names"), str(path), "class_names")
    if "bin_width" in arrays:
        own = checks.positive(f"{path}: bin_width", arrays["bin_width"].squeeze().tolist())
        if bin_width is not None and not np.isclose(own, bin_width):
            raise ValueError(f"{path} has bins of {own:g} ms, and not of {bin_width:g}")
        bin_width = own
    width = None if bin_width is None else checks.positive("bin_width", bin_width)
    flat = spikes.reshape(*spikes.shape[:2], int(np.prod(spikes.shape[2:])))
    return SpikeDataset(flat, labels, None, names, width)


def _read(path: str | PathLike[str]) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            stored = {part.filename.removesuffix(".npy"): part for part in archive.infolist()}
            chosen = _choose(list(stored), path)
            size = sum(stored[name].file_size for name in chosen.values())
            checks.fits_in_memory(f"{path}, unpacked,", size)
            return {role: _read_array(archive, stored[name]) for role, name in chosen.items()}
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(f"{path} is not a whole .npz file") from error


def _read_array(archive: zipfile.ZipFile, part: zipfile.ZipInfo) -> Any:
    try:
        with archive.open(part) as stream:
            return np.lib.format.read_array(stream, allow_pickle=False)
    except (ValueError, MemoryError) as error:
        raise ValueError(
            f"{archive.filename}: {part.filename} is not a plain array of numbers or text ({error})"
        ) from error


def _choose(stored: list[str], path: Any) -> dict[str, str]:
    found = {role: [n for n in stored if n.lower() in names] for role, names in _NAMES.items()}
    if len(found["spikes"]) != 1 or any(len(names) > 1 for names in found.values()):
        raise ValueError(
            f"{path} must have one array named spikes, and may have one named labels; "
            f"it has {', '.join(stored) or 'none'}"
        )
    return {role: names[0] for role, names in found.items() if names}


def _are_one_hot(rows: Any) -> bool:
    is_binary = rows.dtype.kind in "biuf" and np.isin(rows, (0, 1)).all()
    return bool(is_binary and (rows.sum(axis=1) == 1).all())
