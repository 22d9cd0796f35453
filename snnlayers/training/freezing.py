"""Keeping parameters as they are. A layer's `attrs["frozen"]` lists them, so files do too."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

from thinc.api import Model

from .. import checks
from ..bridge.values import frozen_names
from ..bridge.wrapping import without
from .tuning import param_names


def freeze(model: Model, names: str | Iterable[str] | None = None) -> Model:
    """Stop the parameters `names`, or all, from changing in any layer of `model`.

    Gradients still pass through. `initialize` leaves frozen values alone, and they stay frozen in
    copies, saved models and checkpoints.
    """
    chosen = _chosen(model, names)
    if names is None and (wrapped := [node.name for node in model.walk() if node.shims]):
        raise ValueError(
            f"{wrapped[0]!r} keeps its weights in another framework, and must be frozen there"
        )
    return _change(model, chosen, set.union)


def unfreeze(model: Model, names: str | Iterable[str] | None = None) -> Model:
    """Undo `freeze`."""
    return _change(model, _chosen(model, names), set.difference)


def apply_freezing(model: Model) -> None:
    """Make the layers follow their attrs. snnlayers' own read them; others need wrapping."""
    for node in model.walk():
        if "frozen" in node.attrs:
            names = tuple(frozen_names(node))
            _drop_gradients(node)
            if "program" not in node.attrs:
                node._func = without(node._func, _FrozenForward)
                node.init = without(node.init, KeepingInit)
                if names:
                    node._func = _FrozenForward(node._func)
                    node.init = KeepingInit(node.init, names)


@dataclass(frozen=True)
class KeepingInit:
    """An init after which the parameters `names` have the values that they had before, if any."""

    forward: Callable | None
    names: tuple[str, ...]

    def __call__(self, model: Model, X: Any = None, Y: Any = None) -> None:
        held = _present(model, self.names)
        if self.forward is not None:
            self.forward(model, X=X, Y=Y)
        for name, value in held.items():
            model.set_param(name, value)


@dataclass(frozen=True)
class _FrozenForward:
    is_traceable: ClassVar[bool] = True
    forward: Callable

    def __call__(self, model: Model, X: Any, is_train: bool) -> tuple[Any, Callable]:
        held = _present(model, frozen_names(model))
        Y, backprop = self.forward(model, X, is_train=is_train)
        for name, value in held.items():  # running statistics change in the forward pass
            model.set_param(name, value)

        def backprop_frozen(dY: Any) -> Any:
            dX = backprop(dY)
            _drop_gradients(model)
            return dX

        return Y, backprop_frozen


def _chosen(model: Model, names: str | Iterable[str] | None) -> set[str]:
    known = param_names(model)
    asked = known if names is None else [names] if isinstance(names, str) else names
    return {checks.one_of("names", name, sorted(known)) for name in asked}


def _change(model: Model, chosen: set[str], change: Callable) -> Model:
    for node in model.walk():
        if own := chosen & set(node.param_names):
            node.attrs["frozen"] = sorted(change(set(frozen_names(node)), own))
    apply_freezing(model)
    return model


def _present(layer: Model, names: Iterable[str]) -> dict[str, Any]:
    return {name: layer.get_param(name) for name in names if layer.has_param(name)}


def _drop_gradients(layer: Model) -> None:
    """With a zero gradient, momentum and weight decay would still move a parameter."""
    for name in frozen_names(layer):
        layer._params._grads.pop((layer.id, name), None)
