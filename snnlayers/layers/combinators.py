"""Layers side by side, for rows, sequences and frames alike."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import jax
import numpy as np
from thinc.api import Model, registry

from ..bridge.sequences import Batch, has_time, unpack
from ..bridge.structure import check_layer


@registry.layers("snnlayers.concatenate.v1")
def concatenate(*layers: Model) -> Model:
    """Give each layer the input, and join their features or, for images, their channels.

    This is the `|` operator. Thinc's own `concatenate` would join sequences along time.
    """
    return _side_by_side("concatenate", concatenate_forward, concatenate_init, layers)


@registry.layers("snnlayers.add.v1")
def add(*layers: Model) -> Model:
    """Give each layer the input, and add their outputs, which must have one shape.

    This is the `+` operator. Thinc's own `add` takes no images and no unequal lengths.
    """
    return _side_by_side("add", add_forward, add_init, layers)


def _side_by_side(name: str, forward: Callable, init: Callable, layers: tuple) -> Model:
    if not layers:
        raise ValueError(f"{name} needs at least one layer")
    for layer in layers:
        check_layer(f"each layer of {name}", layer)
    attrs = {"factory": f"snnlayers.{name}.v1"}
    return Model(name, forward, init=init, dims={"nO": None}, layers=layers, attrs=attrs)


def concatenate_forward(model: Model, X: Any, is_train: bool) -> tuple[Any, Callable]:
    outputs, backprops = _run_all(model, X, is_train)
    arrays = [output.data for output in outputs]
    axis = 2 if has_time(arrays[0]) else 1
    if len({array.shape[:axis] + array.shape[axis + 1 :] for array in arrays}) > 1:
        raise _mismatch(model, "may differ only in their features or channels", outputs)
    xp, cuts = _module_of(arrays), np.cumsum([array.shape[axis] for array in arrays])[:-1]

    def backprop(dY: Any) -> Any:
        parts = xp.split(_read(dY).data, cuts, axis)
        return _backprop_all(backprops, outputs, parts)

    return outputs[0].repack(xp.concatenate(arrays, axis)), backprop


def add_forward(model: Model, X: Any, is_train: bool) -> tuple[Any, Callable]:
    outputs, backprops = _run_all(model, X, is_train)
    if len({output.data.shape for output in outputs}) > 1:
        raise _mismatch(model, "must have one shape", outputs)
    return _total(outputs), lambda dY: _backprop_all(
        backprops, outputs, [_read(dY).data] * len(outputs)
    )


def concatenate_init(model: Model, X: Any = None, Y: Any = None) -> None:
    """`Y` is as wide as all the layers together, so it says nothing about any one of them."""
    for layer in model.layers:
        layer.initialize(X=X)
    if all(layer.has_dim("nO") for layer in model.layers):
        model.set_dim("nO", sum(layer.get_dim("nO") for layer in model.layers))


def add_init(model: Model, X: Any = None, Y: Any = None) -> None:
    for layer in model.layers:
        layer.initialize(X=X, Y=Y if layer.has_dim("nO") is None else None)
    if widths := [layer.get_dim("nO") for layer in model.layers if layer.has_dim("nO")]:
        model.set_dim("nO", widths[0])


def _run_all(model: Model, X: Any, is_train: bool) -> tuple[list[Batch], list[Callable]]:
    results = [layer(X, is_train) for layer in model.layers]
    return [_read(Y) for Y, _ in results], [backprop for _, backprop in results]


def _backprop_all(backprops: list[Callable], outputs: list[Batch], gradients: list[Any]) -> Any:
    # Each gets a copy, as a layer may write to its gradient.
    inputs = zip(backprops, outputs, gradients, strict=True)
    return _total([_read(backprop(Y.repack(dY.copy()))) for backprop, Y, dY in inputs])


def _total(signals: list[Batch]) -> Any:
    arrays = [signal.data.astype(np.float32, copy=False) for signal in signals]
    return signals[0].repack(reduce(_module_of(arrays).add, arrays))


def _read(signal: Any) -> Batch:
    is_traced = isinstance(signal, jax.core.Tracer)
    return Batch(signal, None, lambda y: y) if is_traced else unpack(signal)


def _module_of(arrays: list[Any]) -> Any:
    return jax.numpy if any(isinstance(array, jax.core.Tracer) for array in arrays) else np


def _mismatch(model: Model, rule: str, outputs: list[Batch]) -> ValueError:
    pairs = zip(model.layers, outputs, strict=True)
    found = ", ".join(f"{output.data.shape} from {layer.name}" for layer, output in pairs)
    return ValueError(f"{model.name}: the layers' outputs {rule}; got {found}")
