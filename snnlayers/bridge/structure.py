"""Reading how a model is put together, through any timing, freezing or compiling."""

import sys
from types import FrameType
from typing import Any

from thinc.api import Model

from .wrapping import unwrapped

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


def stock_kind(layer: Model) -> str:
    """The module of one of Thinc's own layers, such as "linear". For any other layer it is ""."""
    package, _, kind = _module(layer).rpartition(".")
    return kind if package == "thinc.layers" else ""


def is_with_time(layer: Model) -> bool:
    return _module(layer) == "snnlayers.layers.with_time"


def is_side_by_side(layer: Model) -> bool:
    """Whether it is our `add` or `concatenate`."""
    return _module(layer) == "snnlayers.layers.combinators"


def has_temporal_layers(model: Model) -> bool:
    return any("program" in node.attrs or is_with_time(node) for node in model.walk())


def links(model: Model) -> list[Model]:
    """The layers that act in prediction, in a row."""
    if stock_kind(model) == "chain" or is_with_time(model):
        return [link for layer in model.layers for link in links(layer)]
    return [] if stock_kind(model) in ("dropout", "noop") else [model]


def chains_in(model: Model) -> list[list[Model]]:
    """The `links` of every chain, at any depth."""
    return [links(node) for node in model.walk() if stock_kind(node) == "chain"]


def being_initialized() -> Model | None:
    """The whole model whose `initialize` is under way, which Thinc does not tell its layers."""
    model = None
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code is Model.initialize.__code__:
            model = frame.f_locals["self"]
        frame = frame.f_back
    return model


def _module(layer: Model) -> str:
    return getattr(unwrapped(layer._func), "__module__", None) or ""
