"""Batch normalisation of synaptic input."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ..masking import lengths_of, mask_padding
from ..types import Lengths, Signal, Values

EPSILON = 1e-5
MOMENTUM = 0.1
_FAR = 4  # standard deviations


def normalize_batch(params: Values, current: Signal, lengths: Lengths) -> tuple[Signal, Values]:
    """Normalise by the batch's valid steps. Also gives the updated running statistics."""
    n_valid = lengths_of(current, lengths).sum().astype(current.dtype)

    def average(values: Signal) -> Signal:
        # XLA sums over one axis at a time much faster than over two.
        total = mask_padding(values, lengths).sum(axis=1, keepdims=True).sum(axis=0, keepdims=True)
        return total / jnp.maximum(n_valid, 1)

    mean = average(current)
    variance = average((current - mean) ** 2)
    gain = params["norm_gain"][None, None] * jax.lax.rsqrt(variance + EPSILON)
    # A batch that is empty or has diverged must not spoil what was learned before it.
    usable = (n_valid > 1) & jnp.isfinite(variance).all()
    running = {
        name: params[name] + jnp.where(usable, MOMENTUM * (batch[0, 0] - params[name]), 0)
        for name, batch in (("running_mean", mean), ("running_variance", variance))
    }
    return (current - mean) * gain + params["norm_shift"][None, None], running


def normalize_by_running(params: Values, current: Signal) -> Signal:
    centred = current - params["running_mean"][None, None]
    return centred * _running_gain(params)[None, None] + params["norm_shift"][None, None]


def fold_normalization(params: Values) -> Values:
    """The `W` and `b` that have the running statistics built in."""
    gain = _running_gain(params)
    return {
        "W": params["W"] * gain[:, None],
        "b": (params["b"] - params["running_mean"]) * gain + params["norm_shift"],
    }


def _running_gain(params: Values) -> Array:
    return params["norm_gain"] * jax.lax.rsqrt(params["running_variance"] + EPSILON)


def standardized(x: Any, mean: Any, scale: Any) -> Any:
    """`(x - mean) / scale` by channel, in NumPy or JAX.

    Where 0 on every channel cannot be a reading, such a step is padding and stays 0.
    """
    shape = *[1] * (x.ndim - 1), -1
    mean, scale = mean.reshape(shape), scale.reshape(shape)
    is_reading = (x != 0).any(axis=-1, keepdims=True) | (abs(mean) <= _FAR * scale).all()
    return (x - mean) / scale * is_reading
