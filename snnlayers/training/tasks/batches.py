"""Taking batches from `(X, targets)`."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from ...arrays import Host, aligned_empty, as_numbers, numpy_for
from ...data import HeidelbergFile, SpikeDataset
from ...data.dataset import renumbered
from ..process_group import ProcessGroup
from .targets import as_list, each_array, read_labels

_MOST_SAMPLED = 64


class Examples:
    """Inputs with their labels or targets. Unequal lengths are held as a list.

    Labels that are names are held as their places in `names`.
    """

    def __init__(self, data: Any, name: str, ignore_label: Any = None) -> None:
        if isinstance(data, HeidelbergFile | SpikeDataset):
            data = data, data.labels
        if not isinstance(data, tuple | list) or len(data) != 2:
            raise ValueError(
                f"{name} must be a pair (X, labels or targets), a data set or a loader; "
                f"got {type(data).__name__}"
            )
        self.name, self.bin_width = name, getattr(data[0], "bin_width", None)
        self.inputs = _read_inputs(data[0], name)
        self.targets, self.names = read_labels(data[1], name, ignore_label)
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
        self.targets = each_array(partial(renumbered, own=self.names, names=names), self.targets)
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

    def batch_sizes(self, group: ProcessGroup, size: int) -> list[int]:
        return group.batch_sizes(len(self), size)

    def batches(self, sizes: list[int], shuffle: bool = False) -> Iterator[tuple[Any, Any]]:
        return map(self.take, indices_in_batches(len(self), sizes, shuffle))


def indices_in_batches(n_samples: int, sizes: list[int], shuffle: bool) -> list[Host]:
    order = np.random.permutation(n_samples) if shuffle else np.arange(n_samples)
    return np.split(order, np.cumsum(sizes)[:-1])


def joined(parts: list[Any]) -> Any:
    """Batches as one: an array if they fit together, and else a list of samples."""
    if not all(
        isinstance(part, np.ndarray) and part.shape[1:] == parts[0].shape[1:] for part in parts
    ):
        return [sample for part in parts for sample in part]
    return numpy_for(*parts).concatenate(parts)


def _read_inputs(part: Any, name: str) -> Any:
    if isinstance(part, HeidelbergFile):
        return part
    if isinstance(part, SpikeDataset):
        return part.spikes
    samples = as_list(part)
    if samples is not None and np.ndim(samples[0]) in (2, 4):
        return samples
    if samples is not None and len(set(map(np.shape, samples))) > 1:
        raise ValueError(
            f"the samples of {name} differ in shape, so each must be (time, features); "
            f"got {np.shape(samples[0])}"
        )
    return np.atleast_1d(as_numbers(part if samples is None else samples, name))


def _take(part: Any, indices: Host) -> Any:
    if type(part) is np.ndarray:  # aligned, so that JAX reads it where it lies
        rows = aligned_empty((len(indices), *part.shape[1:]), part.dtype)
        return np.take(part, indices, axis=0, out=rows, mode="clip")
    return [part[i] for i in indices] if isinstance(part, list) else part[indices]
