"""Checking a model that is called again and again, once for each kind of call."""

from typing import Any

from thinc.api import Model

from ..adapter import check_gradient_kinds
from .time_axis import guarded


def kind_of_call(X: Any, is_train: bool) -> tuple:
    """All of a call that the checks depend on."""
    return type(X), getattr(X, "ndim", None), is_train


def for_first_call(model: Model, is_train: bool) -> Model:
    """The twin to run in place of `model`, until a call of its kind has passed."""
    if is_train:
        check_gradient_kinds(model)
    return guarded(model)
