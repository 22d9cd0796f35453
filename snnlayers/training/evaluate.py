"""Scoring a model."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from thinc.api import Model

from .. import checks
from ..bridge.models.structure import check_layer
from ..bridge.models.time_axis import guarded
from ..bridge.routes.sharding import as_compiled
from .glm.design import Design
from .glm.fitting import log_likelihood
from .glm.trials import is_glm, read_trials
from .process_group import ProcessGroup
from .tasks.batches import Examples
from .tasks.losses import Metric
from .tasks.objectives import known_metric, metric_for
from .tasks.preparing import adapt, class_names_of, task_for


def evaluate(
    model: Model, data: Any, *, metric: str | Metric | None = None, batch_size: int = 256
) -> float:
    """Score `model` on `(X, labels or targets)`, or on a data set.

    `metric` is "accuracy" (a fraction), "peak_accuracy", "cross_entropy", "mse", "log_likelihood",
    or a function of `(outputs, targets)`, which is given the whole set at once. By default it is
    the one that `fit` chooses: the accuracy for classes, "mse" for regression, and the
    log-likelihood for a `SpikeGLM`. Output spikes are scored by their counts.
    """
    size, name = checks.count("batch_size", batch_size), known_metric(metric)
    is_a_glm = is_glm(check_layer("model", model))
    examples = read_trials(data, "data") if is_a_glm else Examples(data, "data")
    if is_a_glm and metric in (None, "log_likelihood"):  # from the events, in little memory
        figure = log_likelihood(model, Design(model, examples))
        return ProcessGroup(model).mean([figure], len(examples))[0]
    adapt(model, [examples], class_names_of(model))
    outputs = predict_all(as_compiled(guarded(model)), examples, size)
    if not callable(metric):
        loss = model.attrs.get("loss")
        asked = name or (loss if loss in ("mse", "peak") else None)
        task = task_for(model, examples, outputs[:size], slice(size), asked)
        metric = metric_for(task, name or task.default_metric(loss))
    return score(model, examples, outputs, [metric])[0]


def predict_all(model: Model, examples: Examples, size: int) -> Any:
    sizes = ProcessGroup(model).batch_sizes(len(examples), size)
    parts = [model.predict(X) for X, _ in examples.batches(sizes)]
    is_list = isinstance(parts[0], list)
    return [sample for part in parts for sample in part] if is_list else np.concatenate(parts)


def score(model: Model, examples: Examples, outputs: Any, metrics: Iterable[Metric]) -> list[float]:
    figures = [float(metric(outputs, examples.targets)) for metric in metrics]
    return ProcessGroup(model).mean(figures, len(examples))
