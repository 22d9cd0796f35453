"""Random changes to a batch of binned events, for `fit(augment=...)`.

Each takes an array (batch, time, ...) or a list of samples, draws anew for each sample, and leaves
its input as it was. Channels are the last axis.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import checks
from ..arrays import Host, numpy_for


def shift_time(X: Any, max_steps: int, targets: Any = None) -> Any:
    """Move each sample by up to `max_steps`, earlier or later. What is moved out is lost.

    Given `targets` for each step, it moves them alike and returns both. New steps are masked.
    """
    most = checks.count("max_steps", max_steps, least=0)
    return _retimed(X, targets, lambda steps: steps - np.random.randint(-most, most + 1))


def shift_channels(X: Any, max_channels: int) -> Any:
    """Move each sample by up to `max_channels`, like another voice. What is moved out is lost."""
    return _each(X, lambda x: _shifted(x, checks.count("max_channels", max_channels, least=0)))


def stretch_time(X: Any, most: float, targets: Any = None) -> Any:
    """Play each sample faster or slower by up to a factor of `exp(most)`, at the same rate.

    `targets` are as in `shift_time`.
    """
    most = checks.non_negative("most", most)
    return _retimed(
        X, targets, lambda steps: (steps * np.exp(most * np.random.uniform(-1, 1))).astype(int)
    )


def drop_channels(X: Any, rate: float) -> Any:
    """Silence each channel, or pixel, with a chance of `rate`."""
    return _each(X, lambda x: x * (np.random.random(x.shape[1:]) >= checks.fraction("rate", rate)))


def samples_of(X: Any) -> list[Host]:
    if len(X) and np.ndim(X[0]) < 2:
        raise ValueError(f"X must be (batch, time, ...); got samples of shape {np.shape(X[0])}")
    return [np.asarray(sample) for sample in X]


def like(batch: Any, samples: list[Host]) -> Any:
    """`samples` as a list or an array, whichever `batch` is."""
    if isinstance(batch, list) or not samples:
        return samples if isinstance(batch, list) else np.array(batch)
    return numpy_for(*samples).stack(samples)


def _each(X: Any, change: Callable[[Host], Host]) -> Any:
    return like(X, list(map(change, samples_of(X))))


def _retimed(X: Any, targets: Any, sources_of: Callable[[Host], Host]) -> Any:
    """`sources_of` gives the old step for each new one."""
    samples = samples_of(X)
    moved_targets: list[Any] = []
    if targets is not None and [np.shape(y)[:1] for y in targets] != [x.shape[:1] for x in samples]:
        raise ValueError("targets must have one entry for each step of each sample")
    for number, x in enumerate(samples):
        sources = sources_of(np.arange(len(x)))
        is_new, sources = (sources < 0) | (sources >= len(x)), sources.clip(0, len(x) - 1)
        samples[number] = x[sources]
        samples[number][is_new] = 0
        if targets is not None:
            moved_targets.append(np.ma.asarray(targets[number])[sources])
            moved_targets[-1][is_new] = np.ma.masked
    return like(X, samples) if targets is None else (like(X, samples), like(targets, moved_targets))


def _shifted(x: Host, most: int) -> Host:
    by = np.random.randint(-most, most + 1)
    moved = np.roll(x, by, -1)
    moved[..., slice(by) if by >= 0 else slice(by, None)] = 0
    return moved
