"""Holding frozen parameters still in the layers that do not read `attrs["frozen"]` themselves."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from thinc.api import Model, deserialize_attr

from ..thinc_internals import forget_gradient, forward_of
from .structure import program_of
from .wrappers import without, wrappers


def frozen_names(layer: Model) -> Sequence[str]:
    return layer.attrs.get("frozen", ())


def apply_freezing(model: Model) -> None:
    """Make the layers follow their attrs."""
    for node in model.walk():
        _follow(node)


def _follow(layer: Model) -> None:
    _drop_gradients(layer)
    names, forward = tuple(frozen_names(layer)), forward_of(layer)
    if program_of(layer) is None and (names or wrappers(forward, FrozenForward)):
        forward, init = without(forward, FrozenForward), without(layer.init, KeepingInit)
        if names:
            forward, init = FrozenForward(forward), KeepingInit(init, names)
        layer.replace_callbacks(forward, init=init)


@deserialize_attr.register(type(None))
@deserialize_attr.register(list)
def _read_attr(present: Any, saved: bytes, name: str, layer: Model) -> Any:
    """Thinc's own way to read an attr, after which a layer that was saved frozen is frozen."""
    value = deserialize_attr.dispatch(object)(present, saved, name, layer)
    if name == "frozen" and isinstance(value, list):
        layer.attrs[name] = value
        _follow(layer)
    return value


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
class FrozenForward:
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


def _present(layer: Model, names: Iterable[str]) -> dict[str, Any]:
    return {name: layer.get_param(name) for name in names if layer.has_param(name)}


def _drop_gradients(layer: Model) -> None:
    for name in frozen_names(layer):
        forget_gradient(layer, name)
