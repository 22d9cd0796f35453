"""Losses and metrics. Outputs and targets come as matrices with a row per sample or per step."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import scipy  # its parts load on first use
from thinc.api import NumpyOps

from ...arrays import Host
from ...bridge.batches.sequences import Batch, unpack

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
    return _cross_entropy(*as_rows(outputs, targets))


def logit_cross_entropy(logits: Any, targets: Any) -> tuple[Any, float]:
    batch, rows, truths = as_rows(logits, targets)
    return _cross_entropy(batch, NumpyOps().softmax(rows), truths)  # type: ignore[arg-type, type-var]


def _cross_entropy(batch: Batch, guesses: Host, truths: Host) -> tuple[Any, float]:
    surprise = -np.log(np.maximum(guesses, np.finfo(np.float32).tiny))
    gradient = (guesses - truths) / len(guesses)
    return batch.repack(batch.from_rows(gradient)), float((truths * surprise).sum() / len(guesses))


def mean_squared_error(outputs: Any, targets: Any) -> tuple[Any, float]:
    batch, guesses, truths = as_rows(outputs, targets)
    error = guesses - truths
    return batch.repack(batch.from_rows(2 * error / error.size)), float(np.mean(error**2))


def bernoulli(probabilities: Any, spikes: Any) -> tuple[Any, float]:
    """Minus the log-likelihood per cell and step in nats, and its gradient by the logits."""
    batch, chances, truths = as_rows(probabilities, spikes)
    if (wrong := truths[~((truths >= 0) & (truths <= 1))]).size:
        raise ValueError(
            f'spikes must be 0 or 1, so use finer bins or family="poisson"; got {wrong[0]:g}'
        )
    if (wrong := chances[(chances < 0) | (chances > 1)]).size:
        raise ValueError(f"the outputs must be chances from 0 to 1; got {wrong[0]:g}")
    least = np.finfo(np.float32).epsneg / 2  # what a chance that was rounded to 1 may have lacked
    fired, silent = np.maximum(chances, np.finfo(np.float32).tiny), np.maximum(1 - chances, least)
    loss = -np.mean(truths * np.log(fired) + (1 - truths) * np.log(silent), dtype=np.float64)
    return batch.repack(batch.from_rows((chances - truths) / truths.size)), float(loss)


def poisson(rates: Any, counts: Any) -> tuple[Any, float]:
    """Minus the log-likelihood per cell and step in nats, and its gradient by the rates' logs."""
    batch, means, truths = as_rows(rates, counts)
    if (wrong := np.concatenate([means[means < 0], truths[(truths < 0) | (truths % 1 > 0)]])).size:
        raise ValueError(f"rates and counts must be at least 0, and counts whole; got {wrong[0]:g}")
    logs = np.log(np.maximum(means, np.finfo(np.float32).tiny))
    loss = np.mean(means - truths * logs + scipy.special.gammaln(truths + 1), dtype=np.float64)
    return batch.repack(batch.from_rows((means - truths) / truths.size)), float(loss)


def accuracy(outputs: Any, targets: Any) -> float:
    _, guesses, truths = as_rows(outputs, targets)
    if np.isnan(guesses).any():
        return float("nan")
    return float(np.mean(guesses.argmax(axis=1) == truths.argmax(axis=1)))


def binary_accuracy(chances: Any, targets: Any) -> float:
    """The share of outputs that lie on the right side of a half."""
    _, guesses, truths = as_rows(chances, targets)
    return float("nan") if np.isnan(guesses).any() else float(np.mean((guesses > 0.5) == truths))


def are_probabilities(rows: Host) -> bool:
    return bool((rows >= 0).all() and np.allclose(rows.sum(axis=-1), 1, atol=1e-4))


def read_targets(targets: Any) -> Batch:
    """Like `unpack`, which takes no list of tags: one number for each step."""
    if isinstance(targets, list | tuple) and len(targets) and np.ndim(targets[0]) == 1:
        return unpack([np.asarray(tags)[:, None] for tags in targets])
    return unpack(targets)


def check_labels(labels: Host, n_classes: int | None) -> None:
    with np.errstate(invalid="ignore"):
        is_label = (labels >= 0) & (labels < (n_classes or np.inf)) & (labels % 1 == 0)
    if is_label.all():
        return
    allowed = "of at least 0"
    if n_classes:
        allowed = f"from 0 to {n_classes - 1}, as the model has {n_classes} outputs"
    wrong, advice = labels[~is_label][0], ""
    if (labels.min(), labels.max()) == (1, n_classes):
        advice = ". These count from 1, so subtract 1"
    elif np.isfinite(wrong) and wrong != int(wrong):
        advice = ". For regression, end on one output without a softmax"
    raise ValueError(f"labels must be whole numbers {allowed}; got {wrong:g}{advice}")


def check_lengths(expected: Host, found: Host, what: str = "sample") -> None:
    for sample in np.flatnonzero(expected != found)[:1]:
        raise ValueError(
            f"{what} {sample} has {expected[sample]} steps, and its targets have {found[sample]}"
        )


def as_rows(outputs: Any, targets: Any) -> tuple[Batch, Host, Host]:
    """One number for a row of several outputs is a label, and comes back as a one-hot row."""
    batch, given = unpack(outputs), read_targets(targets)
    shape, width, truths = batch.data.shape, batch.data.shape[-1], given.data
    if truths.shape == shape[:-1]:
        truths = truths[..., None]
    if truths.shape not in (shape, (*shape[:-1], 1)):
        raise ValueError(
            f"targets must suit the model's output {shape}; got shape {given.data.shape}"
        )
    if batch.lengths is not None or given.lengths is not None:
        check_lengths(batch.all_lengths(), given.all_lengths(), "in this batch, sample")
    rows = batch.valid_rows(truths)
    if truths.shape != shape:
        check_labels(rows, width)
        rows = rows == np.arange(width)
    return batch, batch.valid_rows(batch.data), rows.astype(np.float32)
