"""Changing the weights that layers use, while training those underneath."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from thinc.api import Model

from ...bridge.adapter import set_program
from ...bridge.models.structure import check_layer, program_of, stock_kind
from ...bridge.updates import framework_shims
from ...programs.ensembles import WeightedProgram


def transform_weights(model: Model, transform: Callable[[Any], Any] | None) -> Model:
    """Make the layers in `model` use `transform(W)` and `transform(W_rec)`. None undoes it.

    `transform` is `Quantize(bits)` or any JAX function that keeps the shape. The gradient passes
    straight through it. `get_value` and `to_nir` give the transformed weights. A model with weights
    that it cannot reach, such as those of Thinc's own layers, is refused.
    """
    if isinstance(transform, type) or not (transform is None or callable(transform)):
        raise TypeError(f"transform must be a function such as Quantize(4); got {transform!r}")
    layers = [
        n for n in check_layer("model", model).walk() if isinstance(program_of(n), WeightedProgram)
    ]
    if not layers:
        raise ValueError(f"{model.name} has none of snnlayers' layers with weights")
    for node in model.walk() if transform is not None else ():
        if node not in layers and _has_weights(node):
            raise ValueError(
                f"the weights of {node.name!r} cannot be transformed. To leave them as they are, "
                "call transform_weights on each of the other layers"
            )
    for layer in layers:
        set_program(layer, replace(program_of(layer), transform=transform))
    return model


def _has_weights(layer: Model) -> bool:
    if program_of(layer) is not None:
        return "W" in layer.param_names
    return bool(framework_shims(layer) or layer.param_names) and stock_kind(layer) != "layernorm"
