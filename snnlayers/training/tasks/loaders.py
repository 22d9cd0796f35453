"""Data that is not held at once: a data set of `(x, y)` items, or a loader of batches."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np

from ...arrays import Host
from ...data import HeidelbergFile, SpikeDataset
from ..process_group import ProcessGroup
from .batches import Examples, indices_in_batches, joined
from .targets import read_labels

_MOST_KEPT = 128


def read_examples(data: Any, name: str, batch_size: int, ignore_label: Any = None) -> Examples:
    if not is_loaded(data):
        return Examples(data, name, ignore_label)
    if isinstance(data, Iterator):
        raise ValueError(
            f"{name} is an iterator, which gives its batches only once. Pass the loader itself, "
            "or the function that makes the iterator"
        )
    return Loaded(data, name, batch_size, ignore_label)


def is_loaded(data: Any) -> bool:
    if isinstance(data, list) and len(data) == 2:  # two items, or else X and targets
        last = data[1]
        return _is_pair(data[0]) and _is_pair(last) and _rank(last[0]) > _rank(last[1])
    if isinstance(data, list):
        return bool(data) and _is_pair(data[0])
    is_whole = isinstance(data, tuple | str | Mapping | HeidelbergFile | SpikeDataset)
    if is_whole or hasattr(data, "__array__"):
        return False
    return isinstance(data, Iterable) or callable(data) or _is_indexed(data)


class Loaded(Examples):
    """It goes through the data once for its targets and lengths, and keeps a few of its inputs.

    `visit` is given each batch of that pass.
    """

    def __init__(
        self,
        data: Any,
        name: str,
        batch_size: int,
        ignore_label: Any = None,
        visit: Callable[[Examples], None] = lambda batch: None,
    ) -> None:
        self.data, self.name, self.ignore_label = data, name, ignore_label
        self.bin_width, self.wants_floats = getattr(data, "bin_width", None), False
        self.inputs: dict[int, Any] = {}
        self._batch_size, self._has_items = batch_size, _has_items(data, name)
        self._sizes: list[int] = []
        targets: list[Any] = []
        lengths: list[Any] = []
        stride, start = 1, 0
        sizes = [batch_size] * -(-len(data) // batch_size) if self._has_items else []
        for X, y in self._pairs(sizes, shuffle=False):
            batch = self._read(X, y)
            visit(batch)
            targets.append(_own_copy(y))
            lengths.append(batch.lengths)
            for place in range(-start % stride, len(batch), stride):
                self.inputs[start + place] = np.array(batch.inputs[place])
            while len(self.inputs) > _MOST_KEPT:
                stride *= 2
                self.inputs = {n: x for n, x in self.inputs.items() if n % stride == 0}
            self._sizes.append(len(batch))
            start += len(batch)
        self._lengths = None if lengths[0] is None else np.concatenate(lengths)
        self.targets, self.names = read_labels(joined(targets), name, ignore_label)
        self.has_numbers = self.names is None

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def lengths(self) -> Host | None:
        return self._lengths

    def sampled_indices(self, batch_size: int) -> Host:
        kept = np.array(list(self.inputs))
        return kept[np.linspace(0, len(kept) - 1, min(len(kept), batch_size)).astype(int)]

    def take(self, indices: Host) -> tuple[Any, Any]:
        """Only the `sampled_indices` can be taken."""
        X = joined([self.inputs[index][None] for index in indices])
        return self._typed(X), joined([self.targets[index : index + 1] for index in indices])

    def batch_sizes(self, group: ProcessGroup, size: int) -> list[int]:
        if self._has_items:
            return super().batch_sizes(group, size)
        group.check_same(f"the number of batches in {self.name}", len(self._sizes))
        return self._sizes

    def batches(self, sizes: list[int], shuffle: bool = False) -> Iterator[tuple[Any, Any]]:
        for pair in self._pairs(sizes, shuffle):
            batch = self._read(*pair)
            if batch.names is not None and self.names is not None:
                batch.renumber(self.names)
            batch.wants_floats = self.wants_floats
            yield copy.deepcopy(batch.whole())  # a step is still reading it when the next is made

    def _read(self, X: Any, y: Any) -> Examples:
        if getattr(X, "ndim", 0) > 2 and len(X) != len(y) == X.shape[1]:
            raise ValueError(
                f"a batch of {self.name} has shape {tuple(X.shape)} and {len(y)} labels, so its "
                "time comes first. Make its batches with batch_first=True"
            )
        return Examples(
            (_without_spare_axis(X, self.name), y), f"a batch of {self.name}", self.ignore_label
        )

    def _pairs(self, sizes: list[int], shuffle: bool) -> Iterator[Sequence[Any]]:
        data = self.data
        if self._has_items:
            for indices in indices_in_batches(len(data), sizes, shuffle):
                yield _collated([_checked(data[int(index)], self.name) for index in indices])
            return
        pairs = (_checked(entry, self.name) for entry in (data() if _makes_data(data) else data))
        if (first := next(pairs, None)) is None:
            raise ValueError(f"{self.name} gave no batch. It must give them anew for each epoch")
        entries = chain([first], pairs)
        if _rank(first[1]):
            yield from entries
        while items := list(islice(entries, self._batch_size)):  # a lone label is an item's
            yield _collated(items)


def _has_items(data: Any, name: str) -> bool:
    """Whether they can be taken by number, and so shuffled."""
    if not _is_indexed(data):
        return False
    if not len(data):
        raise ValueError(f"{name} must have at least one sample")
    x, y = _checked(data[0], name)
    if not _rank(y) or _rank(x) == 1 or len(x) != len(y):
        return True
    if isinstance(data, list) and _rank(x) in (2, 4):
        raise ValueError(
            f"each entry of {name} may be a sequence with a target for each step, or a batch. Give "
            "the pair (sequences, targets) or, for batches, a function that returns the list"
        )
    return _rank(x) in (2, 4) or (not isinstance(data, list) and np.shape(x[0])[0] == 1)


def _is_indexed(data: Any) -> bool:
    """PyTorch's iterable data sets inherit a `__getitem__` that only raises."""
    is_iterable_only = any(kind.__name__ == "IterableDataset" for kind in type(data).__mro__)
    return hasattr(data, "__getitem__") and hasattr(data, "__len__") and not is_iterable_only


def _makes_data(data: Any) -> bool:
    return callable(data) and not isinstance(data, Iterable)


def _is_pair(entry: Any) -> bool:
    return isinstance(entry, tuple | list) and len(entry) == 2


def _rank(part: Any) -> int:
    return 1 + _rank(part[0]) if isinstance(part, list | tuple) and part else np.ndim(part)


def _checked(entry: Any, name: str) -> Sequence[Any]:
    if not _is_pair(entry):
        size = f" of {len(entry)}" if isinstance(entry, tuple | list) else ""
        raise ValueError(
            f"{name} must give pairs (input, labels or targets); got a {type(entry).__name__}{size}"
        )
    return entry


def _collated(items: list[Sequence[Any]]) -> tuple[Any, Any]:
    inputs, targets = zip(*items, strict=True)
    return joined([np.asarray(x)[None] for x in inputs]), _own_copy(targets)


def _own_copy(targets: Any) -> Any:
    """A loader may use its buffers again."""
    if not isinstance(targets, list | tuple):
        return np.asanyarray(targets).copy()
    if _rank(targets) == 1:
        return [np.asarray(label).item() for label in targets]
    return joined([np.asanyarray(sample)[None].copy() for sample in targets])


def _without_spare_axis(X: Any, name: str) -> Any:
    """Tonic gives the channels of a sound as (time, 1, channels)."""
    first = X[0] if len(X) else np.zeros(0)
    if getattr(getattr(first, "dtype", None), "names", None):
        raise ValueError(f"{name} gives events. Bin them first, with bin_events or tonic's ToFrame")
    if np.ndim(first) != 3 or (len(first) and len(first[0]) != 1):
        return X
    return (
        [np.asarray(x)[:, 0] for x in X] if isinstance(X, list | tuple) else np.asarray(X)[:, :, 0]
    )
