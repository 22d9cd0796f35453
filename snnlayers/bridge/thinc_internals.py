"""All that snnlayers knows of Thinc's private names, and of the local ones in its methods."""

import copy
import sys
from collections.abc import Callable, Collection
from contextvars import ContextVar
from types import FrameType
from typing import Any

from thinc.api import Model

_ONLY_PASSING = ("thinc.model", "thinc.layers.chain", "thinc.layers.residual")

OPERATORS: ContextVar[dict[str, Callable]] = Model._context_operators


def forward_of(layer: Model) -> Callable:
    return layer._func


def set_forward(layer: Model, forward: Callable) -> None:
    layer._func = forward


def twin_of(
    layer: Model, forward: Callable | None = None, layers: list[Model] | None = None
) -> Model:
    """The same layer, on the same parameters and attrs, with another `forward` or `layers`."""
    if type(layer) is Model:  # several times faster than `copy`
        twin = object.__new__(Model)
        for name in Model.__slots__:
            setattr(twin, name, getattr(layer, name))
    else:
        twin = copy.copy(layer)
    twin._func = forward or layer._func
    if layers is not None:
        twin._layers = layers
    return twin


def rebuilt(model: Model, change: Callable[[Model], Model]) -> Model:
    """A twin of `model` with `change(layer)` for each layer, children first."""
    twins: dict[int, Model] = {}
    for layer in model.walk(order="dfs_post"):
        twin, children = layer, [twins[id(child)] for child in layer.layers]
        if children != layer.layers:
            twin = twin_of(layer, layers=children)
            twin._refs = {name: twins.get(id(ref), ref) for name, ref in layer._refs.items()}
        twins[id(layer)] = change(twin)
    return twins[id(model)]


def forget_param(layer: Model, name: str) -> None:
    del layer._has_params[name]


def forget_gradient(layer: Model, name: str) -> None:
    """With a zero gradient, momentum and weight decay would still move a parameter."""
    layer._params._grads.pop((layer.id, name), None)


def convert_next_params(
    layer: Model, names: Collection[str], convert: Callable[[dict[str, Any]], dict[str, Any]]
) -> None:
    """Hold back the next `set_param` of each of `names`, and then set `convert` of them all.

    `from_dict` reads a layer's parameters after its attrs, and has no hook for them.
    """
    plain, held = type(layer), {}

    def set_param(self: Model, name: str, value: Any) -> None:
        if name not in names:
            return plain.set_param(self, name, value)
        held[name] = value
        if len(held) == len(names):
            self.__class__ = plain
            for converted in convert(held).items():
                self.set_param(*converted)

    if names:
        layer.__class__ = type(plain.__name__, (plain,), {"__slots__": (), "set_param": set_param})


def being_initialized() -> Model | None:
    """The whole model whose `initialize` is under way, which Thinc does not tell its layers."""
    return _outermost(Model.initialize).get("self")


def is_initial_input(X: Any) -> bool:
    """Whether `X` is the sample that the whole model is being initialised on."""
    return _outermost(Model.initialize).get("X") is X


def being_called() -> Model | None:
    """The whole model whose forward pass is under way."""
    return _outermost(Model.begin_update, Model.__call__).get("self")


def _outermost(*methods: Any) -> dict[str, Any]:
    """The arguments of the outermost call of any of these."""
    codes = [method.__code__ for method in methods]
    arguments = {}
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code in codes:
            arguments = frame.f_locals
        frame = frame.f_back
    return arguments


def being_updated() -> Model:
    """The layer whose shim `finish_update` is calling. A copy of a shim cannot know its layer."""
    frame = sys._getframe()
    while frame.f_code is not Model.finish_update.__code__:
        frame = frame.f_back  # type: ignore[assignment]
    return frame.f_locals["node"]


def input_behind_chains() -> Any:
    """The `X` of the outermost call from which only chains lead here.

    Thinc does not tell a layer who calls it, so this looks in the stack.
    """
    outer_input = None
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if module not in _ONLY_PASSING and not module.startswith("snnlayers."):
            break
        if module == "thinc.model":
            outer_input = frame.f_locals.get("X")
        frame = frame.f_back
    return outer_input


def param_store(layer: Model) -> tuple[Any, tuple[str, ...]]:
    """What holds the parameters and gradients of a layer and its twins, and in which attributes."""
    return layer._params, ("_params", "_grads")
