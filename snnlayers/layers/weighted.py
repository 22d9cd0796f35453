"""Changing the weights that layers use, while training those underneath."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from thinc.api import Model

from ..bridge.program import Program
from ..bridge.structure import check_layer, stock_kind
from ..core.regularizing import straight_through
from ..core.types import Params

_MASKS = {"W": "mask", "W_rec": "mask_rec"}


@dataclass(frozen=True, kw_only=True)
class WeightedProgram(Program):
    transform: Callable[[Any], Any] | None = None

    def effective(self, params: Params) -> Params:
        params = dict(params)
        for name in _MASKS.keys() & params.keys():
            mask = params.get(_MASKS[name])
            weight = params[name] if mask is None else params[name] * mask
            if self.transform is not None:
                weight = straight_through(self.transform, weight)
                weight = weight if mask is None else weight * mask
            params[name] = weight
        return params


def transform_weights(model: Model, transform: Callable[[Any], Any] | None) -> Model:
    """Make the layers in `model` use `transform(W)` and `transform(W_rec)`. None undoes it.

    `transform` is `Quantize(bits)` or any JAX function that keeps the shape. The gradient passes
    straight through it. `get_value` and `to_nir` give the transformed weights. A model with weights
    that it cannot reach, such as those of Thinc's own layers, is refused.
    """
    if isinstance(transform, type) or not (transform is None or callable(transform)):
        raise TypeError(f"transform must be a function such as Quantize(4); got {transform!r}")
    layers = [
        n
        for n in check_layer("model", model).walk()
        if isinstance(n.attrs.get("program"), WeightedProgram)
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
        layer.attrs["program"] = replace(layer.attrs["program"], transform=transform)
    return model


def _has_weights(layer: Model) -> bool:
    if "program" in layer.attrs:
        return "W" in layer.param_names
    return bool(layer.shims or layer.param_names) and stock_kind(layer) != "layernorm"
