"""A model as a pure JAX function."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from thinc.api import Model

from ..core.spike_times import tangent_of
from ..core.types import Lengths, Params
from ..kernels import use_backend
from .blueprint import Blueprint, Trace, read_all
from .quantities import Bounded
from .spike_timing import check_gradient_kinds
from .structure import check_layer
from .time_axis import guarded
from .values import frozen_names, write_value


def to_jax(model: Model) -> tuple[dict[str, Params], Callable[..., Array]]:
    """`(params, apply)`, where `apply(params, X)` is pure and takes every JAX transformation.

    `params` has a dict for each layer that trains, under a key such as "1.SpikingLayer", with times
    in ms. `set_params` writes them back. Gradients are those of the output itself.

    `apply(params, X, lengths=None, key=None)` predicts. Given a random `key`, it runs as in
    training: with dropout, and normalised by the batch.
    """
    layers = list(check_layer("model", model).walk())
    check_gradient_kinds(model)
    blueprint = Blueprint.of(layers, lambda attr: True)
    trained, fixed = jax.tree.map(np.array, read_all(layers, is_train=True))
    for layer, values in zip(layers, trained, strict=True):
        values |= {name: Bounded.read(kind, layer, name) for name, kind in _bounded(layer).items()}
    keys, bounds = _keys(model), [_bounded(layer) for layer in layers]
    frozen = [set(frozen_names(layer)) for layer in layers]

    def apply(
        params: Mapping[str, Params], X: Any, lengths: Lengths = None, key: Any = None
    ) -> Array:
        values = [
            {name: _clip(value, limits.get(name)) for name, value in params[label].items()}
            if label
            else {}
            for label, limits in zip(keys, bounds, strict=True)
        ]
        for own, names in zip(values, frozen, strict=True):
            own |= {name: jax.lax.stop_gradient(own[name]) for name in own.keys() & names}
        lengths = None if lengths is None else jnp.asarray(lengths)
        twins = blueprint.build(values, fixed, Trace(key, lengths, for_autodiff=True))
        with use_backend("core"), jax.numpy_rank_promotion("allow"):
            return guarded(twins[0])(jnp.asarray(X), key is not None)[0]

    return {k: jax.tree.map(jnp.array, v) for k, v in zip(keys, trained, strict=True) if k}, apply


def set_params(model: Model, params: Mapping[str, Params]) -> Model:
    """Write `params` from `to_jax` into `model`, with delays and time constants put into range."""
    layers = list(model.walk())
    current = {k: v for k, v in zip(_keys(model), read_all(layers, False)[0], strict=True) if k}
    expected, given = (jax.tree.map(np.shape, dict(tree)) for tree in (current, params))
    if given != expected:
        raise ValueError(f"params must have the shapes {expected}; got {given}")
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(params)):
        raise ValueError("params must be finite; they hold NaN or infinity")
    for label, layer in zip(_keys(model), layers, strict=True):
        for name, value in params[label].items() if label else ():
            array = np.array(_clip(value, _bounded(layer).get(name)), np.float32)
            if "program" in layer.attrs:
                write_value(layer, name, array)
            else:
                layer.set_param(name, array)  # type: ignore[arg-type]
    return model


def _keys(model: Model) -> list[str | None]:
    """A key for each layer that trains, numbered in the order in which they run."""
    training = [node for node in model.walk(order="dfs_pre") if node.param_names]
    labels = {node.id: f"{number}.{node.name}" for number, node in enumerate(training)}
    return [labels.get(node.id) for node in model.walk()]


def _bounded(layer: Model) -> dict[str, Bounded]:
    quantities = layer.attrs["program"].quantities if "program" in layer.attrs else {}
    return {name: q for name, q in quantities.items() if isinstance(q, Bounded) and q.learned}


def _clip(value: Array, kind: Bounded | None) -> Array:
    """Into range, with the gradient passing at the bounds."""
    if kind is None:
        return value
    return jax.lax.stop_gradient(jnp.clip(value, kind.low, kind.high)) + tangent_of(value)
