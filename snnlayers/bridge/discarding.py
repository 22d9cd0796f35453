"""Sparing the first layer the gradient of its input, which a training loop throws away."""

from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

from thinc.api import Model
from thinc.layers.chain import forward as chain_forward

from ..context import setting
from .wrapping import unwrapped

_DISCARDED: ContextVar[dict[int, Any] | None] = ContextVar("snnlayers_discarded", default=None)


def discarding_input_gradient(model: Model, X: Any) -> AbstractContextManager[None]:
    """Within the block, `model(X)` may give a backprop that returns zeros."""
    return setting(_DISCARDED, {_first(model).id: X})


def is_discarded(model: Model, X: Any) -> bool:
    """True once only: a layer that comes again may have layers before it that need the gradient."""
    inputs = _DISCARDED.get()
    return inputs is not None and inputs.pop(_first(model).id, None) is X


def _first(model: Model) -> Model:
    return _first(model.layers[0]) if unwrapped(model._func) is chain_forward else model
