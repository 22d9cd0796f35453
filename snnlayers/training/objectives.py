"""Losses and metrics by name, and the ones that a model and its targets call for."""

from functools import partial
from typing import Any

import numpy as np
from thinc.api import CategoricalCrossentropy, Model

from .. import checks
from ..bridge.sequences import unpack
from . import losses, spike_losses
from .losses import Loss, Metric

LOSSES: dict[str, Loss] = {
    "cross_entropy": losses.cross_entropy,
    "mse": losses.mean_squared_error,
    "bernoulli": losses.bernoulli,
    "count": spike_losses.count_loss,
    "rate": spike_losses.rate_loss,
    "peak": spike_losses.peak_loss,
    "first_spike": spike_losses.first_spike_loss,
}
METRICS: dict[str, Metric] = {
    "accuracy": losses.accuracy,
    "peak_accuracy": spike_losses.peak_accuracy,
    "log_likelihood": lambda outputs, targets: -losses.bernoulli(outputs, targets)[1],
    "cross_entropy": lambda outputs, targets: losses.cross_entropy(outputs, targets)[1],
    "mse": lambda outputs, targets: losses.mean_squared_error(outputs, targets)[1],
}
LOWER_IS_BETTER = ("cross_entropy", "mse")


def choose_loss(loss: str | Loss | None, model: Model, targets: Any) -> tuple[Loss, Metric | None]:
    """The loss and, if the task has classes, the accuracy that goes with it."""
    last = _last_factory(model)
    has_classes = last != "SpikeGLM" and _are_classes(targets)
    if loss is None and has_classes:
        loss = "first_spike" if last == "FirstSpikeReadout" else "cross_entropy"
    elif loss is None:
        loss = "bernoulli" if last == "SpikeGLM" else "mse"
    if isinstance(loss, CategoricalCrossentropy):
        loss = partial(_with_true_figure, loss)
    function = loss if callable(loss) else LOSSES[checks.one_of("loss", loss, LOSSES)]
    if function is spike_losses.peak_loss:
        return function, spike_losses.peak_accuracy
    classifies = loss == "cross_entropy" or (has_classes and loss != "mse")
    return function, as_metric("accuracy", model) if classifies else None


def as_metric(metric: str | Metric | None, model: Model) -> Metric:
    last = _last_factory(model)
    if callable(metric):
        return metric
    if metric is None:
        metric = "log_likelihood" if last == "SpikeGLM" else "accuracy"
    if metric != "accuracy":
        return METRICS[checks.one_of("metric", metric, METRICS)]
    return spike_losses.first_spike_accuracy if last == "FirstSpikeReadout" else _accuracy


def _accuracy(outputs: Any, targets: Any) -> float:
    """With a sequence for each label, the neuron with the most spikes wins."""
    is_sequence = not isinstance(outputs, np.ndarray) or outputs.ndim == 3
    by_count = is_sequence and losses.are_labels(targets)
    return (spike_losses.count_accuracy if by_count else losses.accuracy)(outputs, targets)


def _with_true_figure(loss: CategoricalCrossentropy, Y: Any, targets: Any) -> tuple[Any, float]:
    """Thinc's own figure is a squared error."""
    return loss.get_grad(Y, targets), losses.cross_entropy(Y, targets)[1]


def _last_factory(model: Model) -> str:
    while model.layers:
        model = model.layers[-1]
    return model.attrs.get("factory", "").removeprefix("snnlayers.").removesuffix(".v1")


def _are_classes(targets: Any) -> bool:
    if losses.are_labels(targets):
        return True
    batch = unpack(targets)
    has_columns = batch.data.ndim > 1 and batch.data.shape[-1] > 1
    return has_columns and losses.are_probabilities(batch.valid_rows(batch.data))
