"""Taking batches from `(X, targets)`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from thinc.types import Padded, Ragged

from ..bridge.host import Host, as_numbers
from ..bridge.sequences import unpack
from ..data import HeidelbergFile

_MOST_SAMPLED = 64


class Examples:
    """Inputs with their labels or targets. Unequal lengths are held as a list."""

    def __init__(self, data: Any, name: str) -> None:
        if not isinstance(data, tuple | list) or len(data) != 2:
            raise ValueError(
                f"{name} must be a pair (X, labels or targets); got {type(data).__name__}"
            )
        self.inputs, self.targets = (_indexable(part, name) for part in data)
        if len(self.inputs) != len(self.targets) or not len(self.inputs):
            raise ValueError(
                f"{name} must have as many labels as samples, and at least one; "
                f"got {len(self.inputs)} samples and {len(self.targets)} labels"
            )

    def __len__(self) -> int:
        return len(self.inputs)

    def take(self, indices: Host) -> tuple[Any, Any]:
        inputs = _take(self.inputs, indices)
        if isinstance(inputs, np.ndarray) and inputs.dtype.kind == "f":
            inputs = inputs.astype(np.float32, copy=False)  # all that Thinc's own layers take
        return inputs, _take(self.targets, indices)

    def sample(self, batch_size: int) -> tuple[Any, Any]:
        """A batch spread evenly over the data, which is often sorted by class."""
        size = min(len(self), batch_size, _MOST_SAMPLED)
        return self.take(np.linspace(0, len(self) - 1, size).astype(int))

    def batches(self, sizes: list[int], shuffle: bool = False) -> Iterator[tuple[Any, Any]]:
        order = np.random.permutation(len(self)) if shuffle else np.arange(len(self))
        return map(self.take, np.split(order, np.cumsum(sizes)[:-1]))


def _indexable(part: Any, name: str) -> Any:
    if isinstance(part, HeidelbergFile):
        return part
    if isinstance(part, Padded | Ragged):
        batch = unpack(part)
        return [x[:n] for x, n in zip(batch.data, batch.lengths, strict=True)]  # type: ignore[arg-type]
    if isinstance(part, list | tuple) and len(part) and np.ndim(part[0]) in (2, 4):
        return list(part)
    return np.atleast_1d(as_numbers(part, name))


def _take(part: Any, indices: Host) -> Any:
    return [part[i] for i in indices] if isinstance(part, list) else part[indices]
