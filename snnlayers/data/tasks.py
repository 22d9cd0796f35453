"""Generated tasks, which need no download."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import checks


def interval_task(
    n_samples: int,
    *,
    n_classes: int = 8,
    n_channels: int = 24,
    span: int = 20,
    noise: float = 0.01,
    seed: int = 0,
) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Spike patterns that differ only in timing: `(spikes, labels)`, with 3 * `span` steps.

    Every channel fires once, at a lag of under `span` steps that depends on the class. The pattern
    starts at a random step, and `noise` spikes per step and channel are added. So spike counts
    say nothing about the class. `seed` fixes the classes and the samples:
    for a test set, split one call's result.
    """
    for name, value in dict(n_samples=n_samples, n_classes=n_classes, span=span).items():
        checks.count(name, value)
    rng = np.random.default_rng(seed)
    lags = rng.integers(span, size=(n_classes, checks.count("n_channels", n_channels)))
    labels = rng.integers(n_classes, size=n_samples)
    shape = n_samples, 3 * span, n_channels
    spikes = (rng.random(shape) < checks.fraction("noise", noise)).astype(np.uint8)
    steps = lags[labels] + rng.integers(span, size=(n_samples, 1))
    spikes[np.arange(n_samples)[:, None], steps, np.arange(n_channels)] += 1
    return spikes, labels


def yin_yang(n_samples: int, *, seed: int = 0) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """The task of Kriener, Göltz and Petrovici (2022): `(x, y, 1 - x, 1 - y)` and a label.

    Points lie in a disc of diameter 1. The three classes are equally likely.
    """
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=checks.count("n_samples", n_samples))
    points, missing = np.zeros((n_samples, 2)), np.arange(n_samples)
    while len(missing):
        points[missing] = drawn = rng.random((len(missing), 2))
        is_outside = np.hypot(*(drawn - 0.5).T) > 0.5
        missing = missing[is_outside | (yin_yang_class(*drawn.T) != labels[missing])]
    return np.hstack([points, 1 - points]).astype(np.float32), labels


def yin_yang_class(x: NDArray[Any], y: NDArray[Any]) -> NDArray[np.int64]:
    """0 and 1 for the two halves, and 2 for their dots."""
    left, right = np.hypot(x - 0.25, y - 0.5), np.hypot(x - 0.75, y - 0.5)
    is_upper_half = (left <= 0.25) | ((y > 0.5) & (right > 0.25))
    return np.where(np.minimum(left, right) < 0.1, 2, is_upper_half.astype(np.int64))
