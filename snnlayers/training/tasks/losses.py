"""Losses and metrics. Each is written once, for NumPy and for a compiled step."""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import numpy as np
import scipy  # its parts load on first use
from jax import Array
from thinc.api import NumpyOps

from .rows import Rows, as_rows

Loss: TypeAlias = Callable[[Any, Any], tuple[Any, float]]
"""`(outputs, targets) -> (gradient, loss)`, as Thinc's losses are called."""
Metric: TypeAlias = Callable[[Any, Any], float]


_TINY = np.finfo(np.float32).tiny
_LEAST_LACK = np.finfo(np.float32).epsneg / 2  # what a chance that was rounded to 1 may have lacked


def cross_entropy(outputs: Any, targets: Any) -> tuple[Any, float]:
    """The mean cross-entropy in nats, and its gradient by the logits.

    Outputs that are not probabilities are taken as logits.
    """
    rows = as_rows(outputs, targets)
    chances = rows.xp.where(are_probabilities(rows.guesses), rows.guesses, softmax(rows.guesses))
    return _cross_entropy(rows, chances)


def logit_cross_entropy(logits: Any, targets: Any) -> tuple[Any, float]:
    rows = as_rows(logits, targets)
    return _cross_entropy(rows, softmax(rows.guesses))


def _cross_entropy(rows: Rows, chances: Any) -> tuple[Any, float]:
    return rows.gradient(chances - rows.truths), rows.mean(rows.truths * surprise(chances))


def mean_squared_error(outputs: Any, targets: Any) -> tuple[Any, float]:
    return squared_error(as_rows(outputs, targets))


def squared_error(rows: Rows) -> tuple[Any, float]:
    error = rows.guesses - rows.truths
    return _per_value(rows, 2 * error, error**2)


def bernoulli(probabilities: Any, spikes: Any) -> tuple[Any, float]:
    """Minus the log-likelihood per cell and step in nats, and its gradient by the logits."""
    rows = as_rows(probabilities, spikes)
    chances, truths = rows.guesses, rows.truths
    truths = rows.checked(
        truths,
        (truths >= 0) & (truths <= 1),
        'spikes must be 0 or 1, so use finer bins or family="poisson"',
    )
    chances = rows.checked(
        chances, ~((chances < 0) | (chances > 1)), "the outputs must be chances from 0 to 1"
    )
    silent = -rows.xp.log(rows.xp.maximum(1 - chances, _LEAST_LACK))
    return _per_value(rows, chances - truths, truths * surprise(chances) + (1 - truths) * silent)


def poisson(rates: Any, counts: Any) -> tuple[Any, float]:
    """Minus the log-likelihood per cell and step in nats, and its gradient by the rates' logs."""
    rows, rule = as_rows(rates, counts), "rates and counts must be at least 0, and counts whole"
    means = rows.checked(rows.guesses, ~(rows.guesses < 0), rule)
    truths = rows.checked(rows.truths, ~((rows.truths < 0) | (rows.truths % 1 > 0)), rule)
    log_gamma = jax.lax.lgamma if rows.is_traced else scipy.special.gammaln
    return _per_value(
        rows, means - truths, means + truths * surprise(means) + log_gamma(truths + 1)
    )


def _per_value(rows: Rows, slopes: Any, values: Any) -> tuple[Any, float]:
    width = values.shape[1]
    return rows.gradient(slopes / width), rows.mean(values) / width


def accuracy(outputs: Any, targets: Any) -> float:
    rows = as_rows(outputs, targets)
    is_right = rows.guesses.argmax(axis=1) == rows.truths.argmax(axis=1)
    return rows.mean(_nan_with(rows, is_right[:, None]))


def binary_accuracy(chances: Any, targets: Any) -> float:
    """The share of outputs that lie on the right side of a half."""
    rows = as_rows(chances, targets)
    return rows.mean(_nan_with(rows, (rows.guesses > 0.5) == rows.truths)) / rows.guesses.shape[1]


def _nan_with(rows: Rows, scores: Any) -> Any:
    return rows.xp.where(rows.xp.isnan(rows.guesses).any(axis=1, keepdims=True), np.nan, scores)


def are_probabilities(rows: Any) -> Any:
    return (rows >= 0).all() & (abs(rows.sum(axis=-1) - 1) <= 1.1e-4).all()


def softmax(logits: Any) -> Any:
    return jax.nn.softmax(logits) if isinstance(logits, Array) else NumpyOps().softmax(logits)


def surprise(chances: Any) -> Any:
    xp = chances.__array_namespace__()
    return -xp.log(xp.maximum(chances, _TINY))
