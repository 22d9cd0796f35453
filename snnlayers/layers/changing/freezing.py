"""Keeping parameters as they are. A layer's `attrs["frozen"]` lists them, so files do too."""

from collections.abc import Callable, Iterable

from thinc.api import Model

from ... import checks
from ...bridge.models.freezing import apply_freezing, frozen_names
from ...bridge.models.structure import param_names
from ...bridge.updates import framework_shims


def freeze(model: Model, names: str | Iterable[str] | None = None) -> Model:
    """Stop the parameters `names`, or all, from changing in any layer of `model`.

    Gradients still pass through. `initialize` leaves frozen values alone, and they stay frozen in
    copies, saved models and checkpoints.
    """
    chosen = _chosen(model, names)
    if names is None and (wrapped := [node.name for node in model.walk() if framework_shims(node)]):
        raise ValueError(
            f"{wrapped[0]!r} keeps its weights in another framework, and must be frozen there"
        )
    return _change(model, chosen, set.union)


def unfreeze(model: Model, names: str | Iterable[str] | None = None) -> Model:
    """Undo `freeze`."""
    return _change(model, _chosen(model, names), set.difference)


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
