"""Reading labels and targets, which may be names, and of which some may be left out."""

from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
from thinc.types import Padded, Ragged

from ...arrays import Host, as_numbers, numpy_for
from ...bridge.batches.sequences import Batch, unpack

LEFT_OUT = np.int32(-(2**24))
"""What stands for a masked target inside a loss. A float32 holds it exactly."""


def read_labels(part: Any, name: str, ignore_label: Any = None) -> tuple[Any, list[str] | None]:
    """An array or a list of them, and any names. What is left out is masked."""
    if part is None:
        raise ValueError(f"{name} has no labels or targets")
    samples = as_list(part)
    if samples is None:
        return _numbered_where_given(part, name, ignore_label)
    xp = numpy_for(*samples)
    if np.ndim(samples[0]) == 1 and len(set(map(len, samples))) == 1:
        return _numbered_where_given(samples if xp is np else xp.stack(samples), name, ignore_label)
    joined = xp.concatenate([xp.asarray(sample) for sample in samples])
    steps, names = _numbered_where_given(joined, name, ignore_label)
    return np.split(steps, np.cumsum(list(map(len, samples)))[:-1]), names


def read_targets(targets: Any) -> Batch:
    """Like `unpack`, which takes no masks and no list of tags: one number for each step."""
    if isinstance(targets, list | tuple) and len(targets) and np.ndim(targets[0]):
        targets = [with_marks(np.asanyarray(sample)) for sample in targets]
        return unpack([tags[:, None] if tags.ndim == 1 else tags for tags in targets])
    return unpack(with_marks(targets))


def each_array(change: Callable[[Host], Host], targets: Any) -> Any:
    """`change` of an array or of each in a list. A mask stays."""
    if isinstance(targets, list):
        return [each_array(change, sample) for sample in targets]
    if not np.ma.isMaskedArray(targets):
        return change(targets)
    changed = change(targets.data)
    return np.ma.array(changed, mask=np.ma.getmaskarray(targets).reshape(changed.shape))


def with_marks(targets: Any) -> Any:
    """With `LEFT_OUT` in place of any mask."""
    if not np.ma.isMaskedArray(targets):
        return targets
    return np.ma.filled(targets.astype(np.result_type(targets, np.int32)), LEFT_OUT)


def _numbered_where_given(values: Any, name: str, ignored: Any) -> tuple[Host, list[str] | None]:
    if ignored is None and not np.ma.isMaskedArray(values):
        return _numbered(values, name)
    entries, is_left_out = np.ma.getdata(values), np.ma.getmaskarray(values)
    if entries.dtype.kind in "SU":  # NumPy may have turned a number or a NaN into text
        entries = np.asarray(values, object)
    if ignored is not None:
        is_ignored = entries != entries if ignored != ignored else entries == ignored
        is_left_out = is_left_out | is_ignored
    given, names = _numbered(entries[~is_left_out], name)
    numbers = np.zeros(entries.shape, given.dtype)
    numbers[~is_left_out] = given
    return np.ma.array(numbers, mask=is_left_out), names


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


def as_list(part: Any) -> list[Any] | None:
    """The samples of any container that holds an array for each."""
    if isinstance(part, Padded | Ragged):
        batch = unpack(part)
        return [x[:n] for x, n in zip(batch.data, batch.all_lengths(), strict=True)]
    holds_objects = getattr(part, "dtype", None) == "O" and np.ndim(part) == 1
    if isinstance(part, list | tuple) or holds_objects:
        return list(part) if len(part) and np.ndim(next(iter(part))) else None
    return None
