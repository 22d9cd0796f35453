"""Losses and metrics. Outputs and targets come as matrices with a row per sample or per step."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from thinc.api import CategoricalCrossentropy, Model, NumpyOps

from .. import checks
from ..bridge.host import Host, is_discrete
from ..bridge.sequences import Batch, unpack

Loss: TypeAlias = Callable[[Any, Any], tuple[Any, float]]
"""`(outputs, targets) -> (gradient, loss)`, as Thinc's losses are called."""
Metric: TypeAlias = Callable[[Any, Any], float]

_HASTE = 0.003
_OWN_LOSSES = {
    "snnlayers.FirstSpikeReadout.v1": "first_spike",
    "snnlayers.SpikeGLM.v1": "bernoulli",
}


def cross_entropy(outputs: Any, targets: Any) -> tuple[Any, float]:
    """The mean cross-entropy in nats, and its gradient by the logits.

    Outputs that are not probabilities are taken as logits.
    """
    batch, guesses, truths = _as_rows(outputs, targets, classes=True)
    if not are_probabilities(guesses):
        guesses = NumpyOps().softmax(guesses)  # type: ignore[assignment, type-var]
    surprise = -np.log(np.maximum(guesses, np.finfo(np.float32).tiny))
    gradient = (guesses - truths) / len(guesses)
    return batch.repack(batch.from_rows(gradient)), float((truths * surprise).sum() / len(guesses))


def mean_squared_error(outputs: Any, targets: Any) -> tuple[Any, float]:
    batch, guesses, truths = _as_rows(outputs, targets, classes=False)
    error = guesses - truths
    return batch.repack(batch.from_rows(2 * error / error.size)), float(np.mean(error**2))


def first_spike_loss(times: Any, targets: Any, scale: float = 0.5) -> tuple[Any, float]:
    """The cross-entropy of `softmax(-times / scale)`, and its gradient by the times in ms.

    The right neuron should fire first, by a few times `scale`. As the loss would be as happy with
    every neuron silent, `0.003 * time / scale` of that neuron is added.
    """
    _, logits, truths = _as_rows(
        -np.asarray(times) / checks.positive("scale", scale), targets, True
    )
    gradient, loss = cross_entropy(NumpyOps().softmax(logits), truths)  # type: ignore[type-var]
    haste = _HASTE * truths / len(truths)
    return (haste - gradient) / np.float32(scale), loss - float((haste * logits).sum())


def first_spike_accuracy(times: Any, targets: Any) -> float:
    return accuracy(-np.asarray(times), targets)


def bernoulli(probabilities: Any, spikes: Any) -> tuple[Any, float]:
    """Minus the log-likelihood per cell and step in nats, and its gradient by the logits."""
    batch, chances, truths = _as_rows(probabilities, spikes, classes=False)
    if (wrong := truths[~((truths >= 0) & (truths <= 1))]).size:
        raise ValueError(f"spikes must be 0 or 1, so use finer bins; got {wrong[0]:g}")
    least = np.finfo(np.float32).epsneg / 2  # what a chance that was rounded to 1 may have lacked
    fired, silent = np.maximum(chances, np.finfo(np.float32).tiny), np.maximum(1 - chances, least)
    loss = -np.mean(truths * np.log(fired) + (1 - truths) * np.log(silent), dtype=np.float64)
    return batch.repack(batch.from_rows((chances - truths) / truths.size)), float(loss)


def own_loss(model: Model) -> str | None:
    """The loss that a model's last layer calls for, if it is not the usual one."""
    while model.layers:
        model = model.layers[-1]
    return _OWN_LOSSES.get(model.attrs.get("factory", ""))


def accuracy(outputs: Any, targets: Any) -> float:
    _, guesses, truths = _as_rows(outputs, targets, classes=True)
    if np.isnan(guesses).any():
        return float("nan")
    return float(np.mean(guesses.argmax(axis=1) == truths.argmax(axis=1)))


LOSSES: dict[str, Loss] = {
    "cross_entropy": cross_entropy,
    "mse": mean_squared_error,
    "first_spike": first_spike_loss,
    "bernoulli": bernoulli,
}
METRICS: dict[str, Metric] = {
    "accuracy": accuracy,
    "log_likelihood": lambda outputs, targets: -bernoulli(outputs, targets)[1],
    "cross_entropy": lambda outputs, targets: cross_entropy(outputs, targets)[1],
    "mse": lambda outputs, targets: mean_squared_error(outputs, targets)[1],
}


def as_loss(loss: str | Loss) -> Loss:
    if isinstance(loss, CategoricalCrossentropy):  # its own figure is a squared error
        return lambda Y, targets: (loss.get_grad(Y, targets), cross_entropy(Y, targets)[1])
    return loss if callable(loss) else LOSSES[checks.one_of("loss", loss, LOSSES)]


def as_metric(metric: str | Metric | None, model: Model) -> Metric:
    metric = metric or ("log_likelihood" if own_loss(model) == "bernoulli" else "accuracy")
    if metric == "accuracy" and own_loss(model) == "first_spike":
        return first_spike_accuracy
    return metric if callable(metric) else METRICS[checks.one_of("metric", metric, METRICS)]


def are_probabilities(rows: Host) -> bool:
    return bool((rows >= 0).all() and np.allclose(rows.sum(axis=-1), 1, atol=1e-4))


def are_labels(targets: Any) -> bool:
    return isinstance(targets, np.ndarray) and targets.ndim == 1 and is_discrete(targets)


def _as_rows(outputs: Any, targets: Any, classes: bool) -> tuple[Batch, Host, Host]:
    batch, truths = unpack(outputs), unpack(targets).data
    shape, width = batch.data.shape, batch.data.shape[-1]
    if truths.shape == shape[:-1] and (classes or are_labels(truths)) and width > 1:
        if (wrong := truths[(truths < 0) | (truths >= width) | (truths % 1 != 0)]).size:
            raise ValueError(
                f"labels must be whole numbers from 0 to {width - 1}, as the model has {width} "
                f"outputs; got {wrong[0]}"
            )
        truths = truths[..., None] == np.arange(width)
    elif truths.shape == shape[:-1] and width == 1 and not classes:
        truths = truths[..., None]
    if truths.shape != shape:
        raise ValueError(f"targets must suit the model's output {shape}; got shape {truths.shape}")
    return batch, batch.valid_rows(batch.data), batch.valid_rows(truths).astype(np.float32)
