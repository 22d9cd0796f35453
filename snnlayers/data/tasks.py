"""Generated tasks, which need no download."""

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
