"""Random changes to a batch of binned events, for `fit(augment=...)`.

Each takes an array (batch, time, ...) or a list of samples, draws anew for each sample, and leaves
its input as it was. Channels are the last axis.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import checks


def shift_time(X: Any, max_steps: int) -> Any:
    """Move each sample by up to `max_steps`, earlier or later. What is moved out is lost."""
    return _each(X, lambda x: _shifted(x, checks.count("max_steps", max_steps, least=0), 0))


def shift_channels(X: Any, max_channels: int) -> Any:
    """Move each sample by up to `max_channels`, like another voice. What is moved out is lost."""
    return _each(X, lambda x: _shifted(x, checks.count("max_channels", max_channels, least=0), -1))


def stretch_time(X: Any, most: float) -> Any:
    """Play each sample faster or slower by up to a factor of `exp(most)`, at the same rate."""

    def stretched(x: NDArray[Any]) -> NDArray[Any]:
        speed = np.exp(checks.non_negative("most", most) * np.random.uniform(-1, 1))
        steps = (np.arange(len(x)) * speed).astype(int)
        return np.concatenate([x[steps[steps < len(x)]], np.zeros_like(x[steps >= len(x)])])

    return _each(X, stretched)


def drop_channels(X: Any, rate: float) -> Any:
    """Silence each channel, or pixel, with a chance of `rate`."""
    return _each(X, lambda x: x * (np.random.random(x.shape[1:]) >= checks.fraction("rate", rate)))


def _each(X: Any, change: Callable[[NDArray[Any]], NDArray[Any]]) -> Any:
    if len(X) and np.ndim(X[0]) < 2:
        raise ValueError(f"X must be (batch, time, ...); got samples of shape {np.shape(X[0])}")
    samples = [change(np.asarray(sample)) for sample in X]
    return samples if isinstance(X, list) else np.array(samples, X.dtype).reshape(X.shape)


def _shifted(x: NDArray[Any], most: int, axis: int) -> NDArray[Any]:
    by = np.random.randint(-most, most + 1)
    moved = np.roll(x, by, axis)
    moved.swapaxes(0, axis)[slice(by) if by >= 0 else slice(by, None)] = 0
    return moved
