"""Counting events into time bins."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MOST_BYTES = 16 * 2**30


def count_bins(duration: float, bin_width: float) -> int:
    """The bins that cover `duration`, forgiving the rounding error in their ratio."""
    return max(1, math.ceil(round(duration / bin_width, 6)))


def empty_counts(n_samples: int, n_bins: int, n_channels: int) -> NDArray[np.uint8]:
    if (size := n_samples * n_bins * n_channels) > _MOST_BYTES:
        raise ValueError(
            f"{n_samples} samples of {n_bins} bins and {n_channels} channels would take "
            f"{size / 2**30:.0f} GiB, and the limit is {_MOST_BYTES // 2**30} GiB; "
            "bin_width and duration are in ms"
        )
    return np.zeros((n_samples, n_bins, n_channels), np.uint8)


def add_sample(
    counts: NDArray[Any], sample: int, times: NDArray[Any], channels: NDArray[Any], bin_width: float
) -> NDArray[Any]:
    """Count one sample's events. Returns `counts`, in a wider type if a count needs one.

    An event at the very end belongs to the last bin.
    """
    _, n_bins, n_channels = counts.shape
    # Without the nudge, an event on the edge of a bin could be rounded into the one before.
    bins = np.minimum((times / bin_width + 1e-9).astype(np.intp), n_bins - 1)
    found = np.bincount(bins * n_channels + channels, minlength=n_bins * n_channels)
    counts = counts.astype(
        np.promote_types(counts.dtype, np.min_scalar_type(found.max())), copy=False
    )
    counts[sample] = found.reshape(n_bins, n_channels)
    return counts
