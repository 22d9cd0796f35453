"""Taking batches from `(X, targets)`."""

from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np
from thinc.types import Padded, Ragged

from ...arrays import Host, aligned_empty, as_numbers
from ...bridge.batches.sequences import unpack
from ...data import HeidelbergFile, SpikeDataset
from ...data.dataset import renumbered

_MOST_SAMPLED = 64


class Examples:
    """Inputs with their labels or targets. Unequal lengths are held as a list.

    Labels that are names are held as their places in `names`.
    """

    def __init__(self, data: Any, name: str) -> None:
        if isinstance(data, HeidelbergFile | SpikeDataset):
            data = data, data.labels
        if not isinstance(data, tuple | list) or len(data) != 2:
            raise ValueError(
                f"{name} must be a pair (X, labels or targets), or a data set; "
                f"got {type(data).__name__}"
            )
        self.name, self.bin_width = name, getattr(data[0], "bin_width", None)
        self.inputs = _read_inputs(data[0], name)
        self.targets, self.names = _read_targets(data[1], name)
        self.has_numbers = self.names is None
        """Whether the labels came as numbers, which serve a model that has no names."""
        if isinstance(data[0], HeidelbergFile | SpikeDataset) and data[1] is data[0].labels:
            self.names = data[0].class_names
        self.wants_floats = False
        if len(self.inputs) != len(self.targets) or not len(self.inputs):
            raise ValueError(
                f"{name} must have as many labels as samples, and at least one; "
                f"got {len(self.inputs)} samples and {len(self.targets)} labels"
            )

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def lengths(self) -> Host | None:
        """Each input's steps, if they are sequences."""
        if isinstance(self.inputs, list):
            return np.array(list(map(len, self.inputs)))
        shape = self.inputs.shape
        return np.full(len(self), shape[1]) if len(shape) in (3, 5) else None

    def renumber(self, names: list[str]) -> None:
        """Number the classes as `names` does."""
        assert self.names is not None
        if isinstance(self.targets, list):
            self.targets = [renumbered(tags, self.names, names) for tags in self.targets]
        else:
            self.targets = renumbered(self.targets, self.names, names)
        self.names = names

    def take(self, indices: Host) -> tuple[Any, Any]:
        return self._typed(_take(self.inputs, indices)), _take(self.targets, indices)

    def whole(self) -> tuple[Any, Any]:
        return self._typed(self.inputs), self.targets

    def _typed(self, inputs: Any) -> Any:
        if isinstance(inputs, np.ndarray) and (inputs.dtype.kind == "f" or self.wants_floats):
            inputs = inputs.astype(np.float32, copy=False)  # all that Thinc's own layers take
        return inputs

    def sampled_indices(self, batch_size: int) -> Host:
        """A batch spread evenly over the data, which is often sorted by class."""
        size = min(len(self), batch_size, _MOST_SAMPLED)
        return np.linspace(0, len(self) - 1, size).astype(int)

    def sample(self, batch_size: int) -> tuple[Any, Any]:
        return self.take(self.sampled_indices(batch_size))

    def batches(self, sizes: list[int]) -> Iterator[tuple[Any, Any]]:
        return map(self.take, np.split(np.arange(len(self)), np.cumsum(sizes)[:-1]))


def _read_inputs(part: Any, name: str) -> Any:
    if isinstance(part, HeidelbergFile):
        return part
    if isinstance(part, SpikeDataset):
        return part.spikes
    samples = _as_list(part)
    if samples is not None and np.ndim(samples[0]) in (2, 4):
        return samples
    if samples is not None and len(set(map(np.shape, samples))) > 1:
        raise ValueError(
            f"the samples of {name} differ in shape, so each must be (time, features); "
            f"got {np.shape(samples[0])}"
        )
    return np.atleast_1d(as_numbers(part if samples is None else samples, name))


def _read_targets(part: Any, name: str) -> tuple[Any, list[str] | None]:
    if part is None:
        raise ValueError(f"{name} has no labels or targets")
    samples = _as_list(part)
    if samples is None or (np.ndim(samples[0]) == 1 and len(set(map(len, samples))) == 1):
        return _numbered(part if samples is None else samples, name)
    steps, names = _numbered(np.concatenate([np.asarray(sample) for sample in samples]), name)
    return np.split(steps, np.cumsum(list(map(len, samples)))[:-1]), names


def _as_list(part: Any) -> list[Any] | None:
    """The samples of any container that holds an array for each."""
    if isinstance(part, Padded | Ragged):
        batch = unpack(part)
        return [x[:n] for x, n in zip(batch.data, batch.all_lengths(), strict=True)]
    holds_objects = getattr(part, "dtype", None) == "O" and np.ndim(part) == 1
    if isinstance(part, list | tuple) or holds_objects:
        return list(part) if len(part) and np.ndim(next(iter(part))) else None
    return None


def _numbered(values: Any, name: str) -> tuple[Host, list[str] | None]:
    """Numbers as they are, and text as places among the sorted names."""
    if np.asarray(values).dtype.kind not in "OSUT":
        return np.atleast_1d(as_numbers(values, f"the targets of {name}")), None
    objects = np.atleast_1d(np.asarray(values, object))  # NumPy would turn a NaN into "nan"
    entries = [v.decode() if isinstance(v, bytes) else v for v in objects.flat]
    are_names = any(isinstance(entry, str) for entry in entries)
    for place, entry in enumerate(entries):
        if not isinstance(entry, str if are_names else Real | np.bool_):
            raise ValueError(
                f"the labels of {name} must be all names or all numbers; got {entry!r} for "
                f"sample {np.unravel_index(place, objects.shape)[0]}"
            )
    array = np.reshape(entries, objects.shape)
    if not are_names:
        return array, None
    names, places = np.unique(array, return_inverse=True)
    return places.reshape(objects.shape), names.tolist()


def _take(part: Any, indices: Host) -> Any:
    if type(part) is np.ndarray:  # aligned, so that JAX reads it where it lies
        rows = aligned_empty((len(indices), *part.shape[1:]), part.dtype)
        return np.take(part, indices, axis=0, out=rows, mode="clip")
    return [part[i] for i in indices] if isinstance(part, list) else part[indices]
