"""Losses and metrics. Outputs and targets come as matrices with a row per sample or per step."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from thinc.api import NumpyOps

from ..bridge.host import Host, is_discrete
from ..bridge.sequences import Batch, unpack

Loss: TypeAlias = Callable[[Any, Any], tuple[Any, float]]
"""`(outputs, targets) -> (gradient, loss)`, as Thinc's losses are called."""
Metric: TypeAlias = Callable[[Any, Any], float]


def cross_entropy(outputs: Any, targets: Any) -> tuple[Any, float]:
    """The mean cross-entropy in nats, and its gradient by the logits.

    Outputs that are not probabilities are taken as logits.
    """
    batch = unpack(outputs)
    if not are_probabilities(batch.valid_rows(batch.data)):
        return logit_cross_entropy(outputs, targets)
    return _cross_entropy(*as_rows(outputs, targets, classes=True))


def logit_cross_entropy(logits: Any, targets: Any) -> tuple[Any, float]:
    batch, rows, truths = as_rows(logits, targets, classes=True)
    return _cross_entropy(batch, NumpyOps().softmax(rows), truths)  # type: ignore[arg-type, type-var]


def _cross_entropy(batch: Batch, guesses: Host, truths: Host) -> tuple[Any, float]:
    surprise = -np.log(np.maximum(guesses, np.finfo(np.float32).tiny))
    gradient = (guesses - truths) / len(guesses)
    return batch.repack(batch.from_rows(gradient)), float((truths * surprise).sum() / len(guesses))


def mean_squared_error(outputs: Any, targets: Any) -> tuple[Any, float]:
    batch, guesses, truths = as_rows(outputs, targets, classes=False)
    error = guesses - truths
    return batch.repack(batch.from_rows(2 * error / error.size)), float(np.mean(error**2))


def bernoulli(probabilities: Any, spikes: Any) -> tuple[Any, float]:
    """Minus the log-likelihood per cell and step in nats, and its gradient by the logits."""
    batch, chances, truths = as_rows(probabilities, spikes, classes=False)
    if (wrong := truths[~((truths >= 0) & (truths <= 1))]).size:
        raise ValueError(f"spikes must be 0 or 1, so use finer bins; got {wrong[0]:g}")
    least = np.finfo(np.float32).epsneg / 2  # what a chance that was rounded to 1 may have lacked
    fired, silent = np.maximum(chances, np.finfo(np.float32).tiny), np.maximum(1 - chances, least)
    loss = -np.mean(truths * np.log(fired) + (1 - truths) * np.log(silent), dtype=np.float64)
    return batch.repack(batch.from_rows((chances - truths) / truths.size)), float(loss)


def accuracy(outputs: Any, targets: Any) -> float:
    _, guesses, truths = as_rows(outputs, targets, classes=True)
    if np.isnan(guesses).any():
        return float("nan")
    return float(np.mean(guesses.argmax(axis=1) == truths.argmax(axis=1)))


def are_probabilities(rows: Host) -> bool:
    return bool((rows >= 0).all() and np.allclose(rows.sum(axis=-1), 1, atol=1e-4))


def are_labels(targets: Any) -> bool:
    return isinstance(targets, np.ndarray) and targets.ndim == 1 and is_discrete(targets)


def as_rows(outputs: Any, targets: Any, classes: bool) -> tuple[Batch, Host, Host]:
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
