"""Counting events into time bins."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import checks


def count_bins(duration: float, bin_width: float) -> int:
    """The bins that cover `duration`, forgiving the rounding error in their ratio."""
    return max(1, math.ceil(round(duration / bin_width, 6)))


def empty_counts(n_samples: int, n_bins: int, n_channels: int) -> NDArray[np.uint8]:
    what = f"{n_samples} samples of {n_bins} bins and {n_channels} channels"
    checks.fits_in_memory(
        what, (n_samples + 8) * n_bins * n_channels, "bin_width and duration are in ms"
    )
    return np.zeros((n_samples, n_bins, n_channels), np.uint8)


def add_sample(
    counts: NDArray[Any],
    sample: int,
    times: NDArray[Any],
    ms_per_unit: float,
    channels: NDArray[Any],
    bin_width: float,
    duration: float,
    truncate: bool,
) -> NDArray[Any]:
    """Count one sample's events. Returns `counts`, in a wider type if a count needs one.

    An event at the very end belongs to the last bin.
    """
    if truncate:
        kept = ~_are_late(times, ms_per_unit, duration)
        times, channels = times[kept], channels[kept]
    else:
        check_in_time(times, ms_per_unit, duration, f"sample {sample}")
    _, n_bins, n_channels = counts.shape
    # Without the nudge, an event on the edge of a bin could be rounded into the one before.
    bins = (np.multiply(times, ms_per_unit / bin_width, dtype=np.float64) + 1e-9).astype(np.intp)
    places = np.minimum(bins, n_bins - 1) * n_channels + channels
    cells = counts[sample].reshape(-1)
    np.add.at(cells, places, cells.dtype.type(1))
    if len(places) > np.iinfo(cells.dtype).max and cells.sum(dtype=np.int64) < len(
        places
    ):  # overflow
        found = np.bincount(places, minlength=len(cells))
        counts = counts.astype(np.min_scalar_type(found.max()))
        counts[sample] = found.reshape(n_bins, n_channels)
    return counts


def check_in_time(times: NDArray[Any], ms_per_unit: float, duration: float, name: str) -> None:
    if times.size and _are_late(last := times.max(keepdims=True), ms_per_unit, duration).any():
        raise ValueError(
            f"{name} has events until {ms_per_unit * last.item():.1f} ms, after "
            f"duration={duration:g}; give a longer duration, or truncate=True to drop them"
        )


def _are_late(times: NDArray[Any], ms_per_unit: float, duration: float) -> NDArray[np.bool_]:
    """Compared in the times' own precision: in float16, 0.7 s is 0.7002 s."""
    return times > min(duration / ms_per_unit * (1 + 1e-12), float(times.max(initial=0)))


def check_times(times: NDArray[Any], name: str) -> None:
    is_numeric = times.ndim == 1 and times.dtype.kind in "iuf"
    if not is_numeric or (times.size and not 0 <= times.min() <= times.max() < np.inf):
        raise ValueError(f"{name} must be a list of finite times of at least 0")


def whole_numbers(values: NDArray[Any], name: str) -> NDArray[np.int64]:
    kind = values.dtype.kind
    is_whole = kind in "biu" or (
        kind == "f" and (np.isfinite(values) & (values == np.floor(values))).all()
    )
    if not is_whole or values.min(initial=0) < 0:
        raise ValueError(f"{name} must be whole numbers of at least 0")
    return values.astype(np.int64)
