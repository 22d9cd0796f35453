"""Spike codes, as functions and as layers. Each function runs the layer that documents it."""

from typing import Any

import numpy as np

from .layers.encoders import DeltaEncoder, LatencyEncoder, PopulationEncoder, RateEncoder

__all__ = [
    "DeltaEncoder",
    "LatencyEncoder",
    "PopulationEncoder",
    "RateEncoder",
    "delta",
    "latency",
    "population",
    "rate",
]


def rate(X: Any, n_steps: int = 25, *, max_rate: float = 1.0) -> Any:
    """Values from 0 to 1 as random spikes. See `RateEncoder`."""
    return RateEncoder(n_steps, max_rate=max_rate).predict(X)


def latency(X: Any, n_steps: int = 25) -> Any:
    """Values from 0 to 1 as one spike each, the largest first. See `LatencyEncoder`."""
    return LatencyEncoder(n_steps).predict(X)


def delta(X: Any, threshold: float = 0.1) -> Any:
    """A signal's rises and falls as spikes. See `DeltaEncoder`.

    One signal (time,) gives (time, 2).
    """
    if len(X) and not hasattr(X, "lengths") and np.ndim(X[0]) == 0:
        return delta(np.reshape(X, (1, -1, 1)), threshold)[0]
    return DeltaEncoder(threshold).predict(X)


def population(X: Any, n_neurons: int = 8, *, low: float = 0.0, high: float = 1.0) -> Any:
    """Each value as the activity of several tuned neurons. See `PopulationEncoder`."""
    return PopulationEncoder(n_neurons, low=low, high=high).predict(X)
