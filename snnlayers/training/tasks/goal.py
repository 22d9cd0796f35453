"""The loss and the metrics of one call of `fit`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from thinc.api import Model

from ... import checks
from ...arrays import Host
from ..process_group import ProcessGroup
from .batches import Examples
from .losses import Loss, Metric
from .objectives import (
    LOWER_IS_BETTER,
    THINCS_LOSSES,
    BuiltIn,
    built_in_metric,
    known_loss,
    known_metric,
    listed_metrics,
    name_of,
    options_of,
    thincs_loss,
)
from .preparing import (
    adapt,
    check_same_names,
    class_names_of,
    initialize_if_needed,
    task_for,
    try_out,
)
from .targets import LEFT_OUT, read_targets
from .task import Task


@dataclass(frozen=True)
class Goal:
    loss: Loss
    metrics: dict[str, Metric]
    """By their keys for `History.append`. Those that can be compiled come first."""
    loss_name: str
    metric_name: str
    is_lower_better: bool = False
    task: Task | None = None

    def rank(self, scores: dict[str, float]) -> list[float]:
        """Higher for a better epoch."""
        first = scores.get("metric", scores.get("accuracy", 0.0))
        return [-first if self.is_lower_better else first, -scores["loss"]]


def prepare(
    model: Model,
    sets: Sequence[Examples],
    batch_size: int,
    loss: Any,
    metric: Any,
    class_weights: Any = None,
) -> Goal:
    """Initialise the model, check it against all the data, and note on it what the data says."""
    loss_name, metrics = known_loss(loss), listed_metrics(metric)
    metric_name = next(filter(None, map(known_metric, metrics.values())), None)
    asked, is_own_loss = loss_name or metric_name, loss is not None and loss_name is None
    if class_weights is not None and (is_own_loss or isinstance(loss, THINCS_LOSSES)):
        raise ValueError('class_weights is for the built-in losses, such as "cross_entropy"')
    names = class_names_of(model) or list(getattr(loss, "names", None) or ()) or sets[0].names
    adapt(model, sets, names)
    if sets[0].names is not None:
        check_same_names(model, names)
    initialize_if_needed(model, sets, batch_size, asked, is_own_loss)

    task = None
    for examples in reversed(sets):
        indices = examples.sampled_indices(batch_size)
        outputs = try_out(model, examples.take(indices)[0])
        try:
            task = task_for(model, examples, outputs, indices, asked)
        except (ValueError, TypeError):
            if not is_own_loss or metric_name:
                raise
            task = None  # the user's loss alone knows what its outputs and targets mean
            break
    weights = None
    if class_weights is not None and task is not None:
        weights = _class_weights(class_weights, task, sets[0], names, ProcessGroup(model))
    goal = _goal(task, loss, metrics, weights)

    model.attrs["loss"] = goal.loss_name
    if sets[0].names is not None:
        model.attrs["class_names"] = names
    if sets[0].bin_width:
        model.attrs["inputs"] = model.attrs.get("inputs", {}) | {"bin_width": sets[0].bin_width}
    return goal


def _goal(
    task: Task | None, loss: Any, listed: dict[str, Any], weights: tuple[float, ...] | None
) -> Goal:
    first, loss_name = next(iter(listed), None), known_loss(loss)
    metrics = {"metric" if name == first else f"metric {name}": one for name, one in listed.items()}
    if task is None:
        return Goal(loss, metrics, name_of(loss), first or name_of(loss))
    if loss is None or loss_name:
        loss_name = loss_name or task.default_loss()
        task.check_trains_with(loss_name)
    usual = task.default_metric(loss_name)
    is_lower_better = known_metric(metrics.get("metric")) in LOWER_IS_BETTER
    metrics = {
        key: one if callable(one) else built_in_metric(task, one, loss_name, loss)
        for key, one in (({"accuracy": usual} if task.has_classes else {}) | metrics).items()
    }
    metrics = dict(sorted(metrics.items(), key=lambda entry: not isinstance(entry[1], BuiltIn)))
    if isinstance(loss, THINCS_LOSSES):
        loss = thincs_loss(task, loss)
    elif loss_name:
        loss = BuiltIn(task, loss_name, False, options_of(loss), weights)
    return Goal(loss, metrics, loss_name or name_of(loss), first or usual, is_lower_better, task)


def _class_weights(
    given: Any, task: Task, examples: Examples, names: list[str] | None, group: ProcessGroup
) -> tuple[float, ...]:
    if not task.has_one_class:
        raise ValueError("class_weights needs classes, of which a sample or a step has one")
    size = max(2, task.width)
    if isinstance(given, str):
        checks.one_of("class_weights", given, ("balanced",))
        counts = group.total(_count_classes(task, examples.targets, size))
        given = counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1)
    elif isinstance(given, Mapping):
        places = dict(zip([*range(size), *(names or ())], [*range(size)] * 2, strict=False))
        named = {places[checks.one_of("each class", key, places)]: w for key, w in given.items()}
        given = [named.get(number, 1.0) for number in range(size)]
    if np.shape(given) != (size,) or not np.any(given):
        raise ValueError(
            f"class_weights must have a number for each of {size} classes, and not only 0; "
            f"got {given!r}"
        )
    return tuple(
        checks.non_negative("each of class_weights", w) for w in np.asarray(given).tolist()
    )


def _count_classes(task: Task, targets: Any, size: int) -> Host:
    batch = read_targets(targets)
    values = batch.data if batch.lengths is None else batch.valid_rows(batch.data)
    values = values[values != LEFT_OUT]
    if task.form not in ("labels", "binary"):
        values = values.reshape(-1, size).argmax(axis=1)
    return np.bincount(values.astype(int), minlength=size)
