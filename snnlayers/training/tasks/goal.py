"""The loss and the metrics of one call of `fit`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from thinc.api import Model

from .batches import Examples
from .losses import Loss, Metric
from .objectives import (
    LOWER_IS_BETTER,
    THINCS_LOSSES,
    BuiltIn,
    known_loss,
    known_metric,
    loss_for,
    name_of,
)
from .preparing import (
    adapt,
    check_same_names,
    class_names_of,
    initialize_if_needed,
    task_for,
    try_out,
)
from .task import Task


@dataclass(frozen=True)
class Goal:
    loss: Loss
    metrics: dict[str, Metric]
    """Under their names in a `History`: "accuracy" for classes, and the user's "metric"."""
    loss_name: str
    metric_name: str
    is_lower_better: bool = False

    def rank(self, scores: dict[str, float]) -> list[float]:
        """Higher for a better epoch."""
        first = scores.get("metric", scores.get("accuracy", 0.0))
        return [-first if self.is_lower_better else first, -scores["loss"]]


def prepare(
    model: Model, sets: Sequence[Examples], batch_size: int, loss: Any, metric: Any
) -> Goal:
    """Initialise the model, check it against all the data, and note on it what the data says."""
    loss_name, metric_name = known_loss(loss), known_metric(metric)
    asked, is_own_loss = loss_name or metric_name, loss is not None and loss_name is None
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
    goal = _goal(task, loss, loss_name, metric, metric_name)

    model.attrs["loss"] = goal.loss_name
    if sets[0].names is not None:
        model.attrs["class_names"] = names
    if sets[0].bin_width:
        model.attrs["inputs"] = model.attrs.get("inputs", {}) | {"bin_width": sets[0].bin_width}
    return goal


def _goal(
    task: Task | None, loss: Any, loss_name: str | None, metric: Any, metric_name: str | None
) -> Goal:
    metrics = {"metric": metric} if callable(metric) else {}
    if task is None:
        return Goal(loss, metrics, name_of(loss), name_of(metric or loss))
    if loss is None or loss_name:
        loss_name = loss_name or task.default_loss()
        is_thincs = isinstance(loss, THINCS_LOSSES)
        loss = loss_for(task, loss_name, loss) if is_thincs else BuiltIn(task, loss_name)
    usual = task.default_metric(loss_name)
    if task.has_classes:
        metrics = {"accuracy": BuiltIn(task, usual, is_metric=True)} | metrics
    if metric_name:
        metrics["metric"] = BuiltIn(task, metric_name, is_metric=True)
    chosen = metric_name or (name_of(metric) if callable(metric) else usual)
    return Goal(loss, metrics, loss_name or name_of(loss), chosen, metric_name in LOWER_IS_BETTER)
