"""Initialising only what a model lacks."""

from contextlib import ExitStack
from typing import Any

from thinc.api import Model

from ...bridge.models.freezing import KeepingInit
from ...bridge.models.structure import program_of
from ...bridge.models.time_axis import guarded
from ...bridge.values import has_all_values


def initialize_missing(model: Model, X: Any, Y: Any) -> None:
    with ExitStack() as undo:
        for node in model.walk():
            if names := [name for name in node.param_names if node.has_param(name)]:
                undo.callback(setattr, node, "init", node.init)
                if has_all_values(node):
                    node.init = _keep
                elif program_of(node) is None:  # ours see to that themselves
                    node.init = KeepingInit(node.init, tuple(names))
        guarded(model).initialize(X=X, Y=Y)


def _keep(model: Model, X: Any = None, Y: Any = None) -> None:
    """The init of a layer that already has its weights."""
