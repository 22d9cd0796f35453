"""Counting events into time bins."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import checks


def empty_counts(n_samples: int, n_bins: int, n_channels: int) -> NDArray[np.uint8]:
    what = f"{n_samples} samples of {n_bins} bins and {n_channels} channels"
    advice = "bin_width, start and duration are in ms, and time_unit is that of the events"
    checks.fits_in_memory(what, (n_samples + 2) * n_bins * n_channels, advice)
    return np.zeros((n_samples, n_bins, n_channels), np.uint8)


def add_sample(
    counts: NDArray[Any], sample: int, bins: NDArray[Any], channels: NDArray[Any]
) -> NDArray[Any]:
    """Count one sample's events. Returns `counts`, in a wider type if a count needs one."""
    places, cells = bins * counts.shape[2] + channels, counts[sample].reshape(-1)
    np.add.at(cells, places, cells.dtype.type(1))
    if len(places) > np.iinfo(cells.dtype).max and cells.sum(dtype=np.int64) < len(places):
        filled, found = np.unique(places, return_counts=True)
        wider = np.min_scalar_type(found.max())
        checks.fits_in_memory(f"counts up to {found.max()}", (1 + wider.itemsize) * counts.size)
        counts = counts.astype(wider)
        counts[sample].reshape(-1)[filled] = found
    return counts


def whole_numbers(values: NDArray[Any], name: str) -> NDArray[np.int64]:
    kind = values.dtype.kind
    is_whole = kind in "biu" or (
        kind == "f" and (np.isfinite(values) & (values == np.floor(values))).all()
    )
    if not is_whole or values.min(initial=0) < 0:
        raise ValueError(f"{name} must be whole numbers of at least 0")
    return values.astype(np.int64)
