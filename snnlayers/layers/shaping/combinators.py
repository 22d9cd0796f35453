"""Layers side by side, for rows, sequences and frames alike."""

from collections.abc import Callable
from typing import Any

import numpy as np
from thinc.api import Model, registry

from ...bridge.batches.sequences import Batch, unpack
from ...bridge.lowering.lower import Lowering, lowers
from ...bridge.models.structure import check_layer
from ...programs.layer import ModelProgram
from ...programs.nested import Parallel, added, feature_axis, joined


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
    Y, axis = joined(np, _names(model), arrays), feature_axis(arrays[0])
    cuts = np.cumsum([array.shape[axis] for array in arrays])[:-1]

    def backprop(dY: Any) -> Any:
        return _backprop_all(model, backprops, outputs, np.split(unpack(dY).data, cuts, axis))

    return outputs[0].repack(Y), backprop


def add_forward(model: Model, X: Any, is_train: bool) -> tuple[Any, Callable]:
    outputs, backprops = _run_all(model, X, is_train)

    def backprop(dY: Any) -> Any:
        return _backprop_all(model, backprops, outputs, [unpack(dY).data] * len(outputs))

    return _total(model, outputs), backprop


@lowers(concatenate_forward)
def _lower_concatenate(layer: Model, lowering: Lowering) -> ModelProgram:
    return Parallel(parts=lowering.parts(layer), join=joined, names=_names(layer))


@lowers(add_forward)
def _lower_add(layer: Model, lowering: Lowering) -> ModelProgram:
    return Parallel(parts=lowering.parts(layer), join=added, names=_names(layer))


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
    return [unpack(Y) for Y, _ in results], [backprop for _, backprop in results]


def _backprop_all(
    model: Model, backprops: list[Callable], outputs: list[Batch], gradients: list[Any]
) -> Any:
    # Each gets a copy, as a layer may write to its gradient.
    inputs = zip(backprops, outputs, gradients, strict=True)
    return _total(model, [unpack(backprop(Y.repack(dY.copy()))) for backprop, Y, dY in inputs])


def _total(model: Model, signals: list[Batch]) -> Any:
    return signals[0].repack(added(np, _names(model), [signal.data for signal in signals]))


def _names(model: Model) -> tuple[str, ...]:
    return tuple(layer.name for layer in model.layers)
