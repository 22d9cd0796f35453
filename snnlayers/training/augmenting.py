"""Running a user's augmentations, of which some see the targets."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from ..arrays import Host, numpy_for
from .tasks.objectives import name_of
from .tasks.targets import each_array
from .tasks.task import Task

Augment: TypeAlias = Callable[[Any, Any], tuple[Any, Any]]


def listed_augmentations(augment: Any) -> list[Callable]:
    listed = (
        [] if augment is None else list(augment) if isinstance(augment, list | tuple) else [augment]
    )
    if not all(map(callable, listed)):
        raise TypeError(
            f"augment must be a function of X or (X, targets), or a list of them; got {augment!r}"
        )
    return listed


def as_one(functions: list[Callable], task: Task | None) -> Augment | None:
    steps = [(function, _takes_targets(function)) for function in functions]
    return partial(_augment, steps, task) if steps else None


def _takes_targets(function: Callable) -> bool:
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        return True
    except ValueError:  # one of NumPy's may have no signature
        pass
    return False


def _augment(
    steps: list[tuple[Callable, bool]], task: Task | None, X: Any, targets: Any
) -> tuple[Any, Any]:
    if task is not None and any(takes_targets for _, takes_targets in steps):
        targets = each_array(partial(_in_plain_form, task, isinstance(targets, list)), targets)
    for function, takes_targets in steps:
        if not takes_targets:
            X = function(X)
            continue
        result = function(X, targets)
        if not isinstance(result, tuple) or len(result) != 2 or len(result[0]) != len(result[1]):
            raise ValueError(
                f"{name_of(function)} takes (X, targets), and so must return such a pair, with a "
                "target for each sample"
            )
        X, targets = result
    if task is not None and task.form == "labels":
        targets = _with_all_classes(task, targets)
    return X, targets


def _in_plain_form(task: Task, is_one_sample: bool, targets: Host) -> Host:
    """Labels as integers without a spare axis, and all else as floats with an axis of outputs."""
    shape = targets.shape[: task.is_per_step + (not is_one_sample)]
    if task.form == "labels":
        return targets.reshape(shape).astype(np.int64)
    return targets.reshape(*shape, *(targets.shape[len(shape) :] or [1])).astype(np.float32)


def _with_all_classes(task: Task, targets: Any) -> Any:
    """Rows that were made from one batch's labels may lack the last classes."""
    if np.ndim(targets[0]) <= task.is_per_step or not 1 < np.shape(targets[0])[-1] < task.width:
        return targets

    def widened(rows: Any) -> Any:
        extra = np.repeat(rows[..., :1] * 0, task.width - rows.shape[-1], axis=-1)
        return numpy_for(rows).concatenate([rows, extra], axis=-1)

    return list(map(widened, targets)) if isinstance(targets, list) else widened(targets)
