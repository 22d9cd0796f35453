"""Binned recordings with their classes."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import checks
from .binning import whole_numbers


@dataclass(frozen=True)
class SpikeDataset:
    """Binned recordings. What the file does not have or say is None."""

    spikes: NDArray[Any]
    """Counts, (samples, bins, channels): uint8, or wider if a count needs it."""
    labels: NDArray[np.int64] | None
    speakers: NDArray[Any] | None
    class_names: list[str] | None
    bin_width: float | None

    def with_channels(self, n_channels: int) -> SpikeDataset:
        """The same data, with silent channels added to make up `n_channels`."""
        extra = checks.count("n_channels", n_channels, self.spikes.shape[2]) - self.spikes.shape[2]
        if not extra:
            return self
        n_bytes = self.spikes[..., :1].nbytes * n_channels
        checks.fits_in_memory(f"the data on {n_channels:,} channels", n_bytes)
        return replace(self, spikes=np.pad(self.spikes, ((0, 0), (0, 0), (0, extra))))

    def with_classes(self, names: list[str]) -> SpikeDataset:
        """The same data, with its classes numbered as in `names`. Classes match by name."""
        if self.labels is None:
            return self
        if self.class_names is None:
            if (highest := self.labels.max(initial=0)) >= len(names):
                raise ValueError(f"the label {highest} is beyond the model's {len(names)} classes")
            return replace(self, class_names=names)
        labels = renumbered(self.labels, self.class_names, names)
        return replace(self, labels=labels, class_names=names)


def renumbered(labels: NDArray[Any], own: list[str], names: list[str]) -> NDArray[np.int64]:
    """Labels that are places in `own`, as places in `names`."""
    places = {name: place for place, name in enumerate(names)}
    numbers = np.array([places.get(name, -1) for name in own], np.int64)[labels]
    if (numbers < 0).any():
        raise ValueError(
            f"the data has the class {own[labels[numbers < 0][0]]!r}, which is not among the "
            f"model's: {', '.join(map(repr, names[:20]))}"
        )
    return numbers


def read_classes(
    labels: NDArray[Any] | None, keys: NDArray[Any] | None, source: str, keys_field: str
) -> tuple[NDArray[np.int64] | None, list[str] | None]:
    """A file's labels as numbers, and its classes' names."""
    names = None if keys is None else as_text(keys, f"{source}: {keys_field}")
    if names and (repeated := [name for name, n in Counter(names).items() if n > 1]):
        raise ValueError(f"{source}: {keys_field} has {repeated[0]!r} twice")
    if labels is None:
        return None, names
    if labels.dtype.kind in "OSUT":
        own, places = np.unique(as_text(labels, f"{source}: labels"), return_inverse=True)
        if missing := [name for name in own.tolist() if names and name not in names]:
            raise ValueError(f"{source}: the label {missing[0]!r} is not in {keys_field}")
        return renumbered(places, own.tolist(), names or own.tolist()), names or own.tolist()
    numbers = whole_numbers(labels, f"{source}: labels")
    if keys is not None and names is not None and len(numbers) and numbers.max() >= len(names):
        if keys.dtype.kind in "iuf" and np.isin(numbers, keys).all():  # they are the keys
            return read_classes(numbers.astype(str), keys, source, keys_field)
        counts_from_one = (numbers.min() >= 1) and numbers.max() == len(names)
        raise ValueError(
            f"{source}: labels go up to {numbers.max()}, and the {len(names)} classes in "
            f"{keys_field} are numbered from 0"
            + ("; if the labels count from 1, subtract 1" if counts_from_one else "")
        )
    return numbers, names


def as_text(values: NDArray[Any], name: str) -> list[str]:
    try:
        entries = [v.decode() if isinstance(v, bytes) else v for v in values.ravel().tolist()]
    except UnicodeDecodeError as error:
        raise ValueError(f"{name} is not UTF-8 text: it holds {error.object!r}") from None
    return [str(int(v) if isinstance(v, float) and v.is_integer() else v) for v in entries]


def per_sample(values: Any, n_samples: int, name: str) -> NDArray[Any]:
    """A row or a column of an open file."""
    shape = getattr(values, "shape", None)
    if shape not in ((n_samples,), (n_samples, 1), (1, n_samples)):
        raise ValueError(
            f"{name} must have one entry for each of {n_samples} samples; got shape {shape}"
        )
    return values[()].ravel()
