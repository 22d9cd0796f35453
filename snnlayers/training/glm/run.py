"""What `fit` does with a `SpikeGLM` that is given no optimizer."""

from collections.abc import Callable, Sequence
from typing import Any

from thinc.api import Model

from ...bridge.models.structure import program_of
from ..evaluate import evaluate
from ..history import History
from ..progress import Progress
from ..tasks.batches import Examples
from ..tasks.objectives import listed_metrics
from .design import Design
from .fitting import log_likelihood, maximize_likelihood


def fit_glm(
    glm: Model, sets: list[Examples], metric: Any, callbacks: Sequence[Callable], progress: bool
) -> History:
    """One epoch, which ends at the maximum."""
    metrics = listed_metrics(metric)
    metric_name = next(iter(metrics), "log_likelihood")
    history = History(loss_name=program_of(glm).family, metric_name=metric_name)
    designs = [Design(glm, trials) for trials in sets]
    with Progress(history, 1, glm.get_dim("nO"), progress) as bar:
        figures = {"loss": -maximize_likelihood(glm, designs[0], bar.tick)}
        if len(sets) > 1:
            figures["valid_loss"], history.best_epoch = -log_likelihood(glm, designs[1]), 0
        for key, trials in zip(("metric", "valid_metric"), sets, strict=False):
            for name, one in metrics.items():
                figure = evaluate(glm, (trials.inputs, trials.targets), metric=one)
                figures[key if name == metric_name else f"{key} {name}"] = figure
        history.append(figures, {})
        bar.end_epoch()
    for callback in callbacks:
        callback(glm, history)
    return history
