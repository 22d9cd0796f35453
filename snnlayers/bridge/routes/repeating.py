"""A twin of a model for a training loop that owns its batches, and must repeat to the bit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

from thinc.api import Model

from ..models.structure import program_of, stock_kind
from ..thinc_internals import forward_of, rebuilt, twin_of
from .jit import CompiledForward
from .running import Route


def for_training_loop(model: Model) -> Model:
    """Its batches are not padded, and its backprop may give zeros for the input's gradient."""
    return _with_private_input(rebuilt(model, partial(_rerouted, pads_batch=False)))


@dataclass(frozen=True)
class _Routed:
    is_traceable: ClassVar[bool] = True

    forward: Callable
    route: Route

    def __call__(self, model: Model, X: Any, is_train: bool) -> tuple[Any, Callable]:
        return self.forward(model, X, is_train, self.route)


def _with_private_input(model: Model) -> Model:
    """Only this call of the first layer: it may come again, after layers that need the gradient."""
    if stock_kind(model) == "chain":
        model = twin_of(model, layers=[_with_private_input(model.layers[0]), *model.layers[1:]])
    return _rerouted(model, is_private=True)


def _rerouted(layer: Model, **changes: Any) -> Model:
    forward = _with_route(forward_of(layer), program_of(layer) is not None, changes)
    return layer if forward is forward_of(layer) else twin_of(layer, forward)


def _with_route(forward: Any, is_ours: bool, changes: dict[str, Any]) -> Callable:
    if isinstance(forward, _Routed):
        return replace(forward, route=forward.route._replace(**changes))
    if not hasattr(forward, "forward"):
        return _Routed(forward, Route(**changes)) if is_ours else forward
    if isinstance(forward, CompiledForward):
        route = forward.compiler.route._replace(**changes)
        forward = replace(forward, compiler=replace(forward.compiler, route=route))
    return replace(forward, forward=_with_route(forward.forward, is_ours, changes))
