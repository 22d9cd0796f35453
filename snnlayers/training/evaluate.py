"""Scoring a model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from thinc.api import Model

from .. import checks
from .batches import Examples
from .losses import Metric
from .objectives import as_metric
from .team import Team


def evaluate(
    model: Model, data: Any, *, metric: str | Metric | None = None, batch_size: int = 256
) -> float:
    """Score `model` on `(X, labels or targets)`.

    `metric` is "accuracy" (a fraction), "peak_accuracy", "cross_entropy", "mse", "log_likelihood",
    or a function of `(outputs, targets)`, which is given the whole set at once. By default it is
    the accuracy or, for a `SpikeGLM`, the log-likelihood. Output spikes are scored by their counts.
    """
    size = checks.count("batch_size", batch_size)
    return score(model, Examples(data, "data"), [as_metric(metric, model)], size)[0]


def score(model: Model, examples: Examples, metrics: Sequence[Metric], size: int) -> list[float]:
    team = Team(model)
    parts = [model.predict(X) for X, _ in examples.batches(team.batch_sizes(len(examples), size))]
    is_list = isinstance(parts[0], list)
    outputs = [sample for part in parts for sample in part] if is_list else np.concatenate(parts)
    return team.mean(
        [float(metric(outputs, examples.targets)) for metric in metrics], len(examples)
    )
