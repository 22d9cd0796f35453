"""Reading how a model is put together, through any timing, freezing or compiling."""

from typing import Any

from thinc.api import Model

from ..thinc_internals import forward_of
from .wrappers import unwrapped

DENSE = (
    *("clipped_linear", "dish", "gelu", "hard_swish", "hard_swish_mobilenet", "linear", "maxout"),
    *("mish", "multisoftmax", "relu", "sigmoid", "softmax", "swish"),
)
"""Thinc's layers that multiply rows by their `W`."""


def check_layer(name: str, value: Any) -> Model:
    if isinstance(value, Model):
        return value
    if callable(value) and (factory := getattr(value, "__name__", None)):
        raise TypeError(
            f"{name} must be a Thinc Model; got the function {factory}. Call it: {factory}(...)"
        )
    raise TypeError(f"{name} must be a Thinc Model; got {value!r}")


def program_of(layer: Model) -> Any:
    """The `LayerProgram` of one of snnlayers' own layers. For any other layer it is None."""
    return layer.attrs.get("program")


def stock_kind(layer: Model) -> str:
    """The module of one of Thinc's own layers, such as "linear". For any other layer it is ""."""
    package, _, kind = _module(layer).rpartition(".")
    return kind if package == "thinc.layers" else ""


def is_with_time(layer: Model) -> bool:
    return _module(layer) == "snnlayers.layers.shaping.with_time"


def has_temporal_layers(model: Model) -> bool:
    return any(program_of(node) or is_with_time(node) for node in model.walk())


def needs_floats(model: Model) -> bool:
    """Thinc's dense layers take no integers."""
    first = next((node for node in model.walk(order="dfs_pre") if node.param_names), model)
    return stock_kind(first) in (*DENSE, "layernorm")


def links(model: Model) -> list[Model]:
    """The layers that act in prediction, in a row."""
    if stock_kind(model) == "chain" or is_with_time(model):
        return [link for layer in model.layers for link in links(layer)]
    return [] if stock_kind(model) in ("dropout", "noop") else [model]


def chains_in(model: Model) -> list[list[Model]]:
    """The `links` of every chain, at any depth."""
    return [links(node) for node in model.walk() if stock_kind(node) == "chain"]


def _module(layer: Model) -> str:
    return getattr(unwrapped(forward_of(layer)), "__module__", None) or ""


def param_names(model: Model) -> set[str]:
    return {name for node in check_layer("model", model).walk() for name in node.param_names}
