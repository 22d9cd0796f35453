"""Holding the layers' state outside the model, where stock combinators need not know of it."""

from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Literal, NamedTuple, TypeAlias

from thinc.api import Model

from ..context import setting
from ..core.types import State
from .host import Host
from .sequences import Batch

Wanted: TypeAlias = Literal["state", "traces"] | None
"""Nothing, the final state, or that and each step's output and voltage in `state["traces"]`."""


class Visit(NamedTuple):
    """One call of a temporal layer."""

    layer: Model
    batch: Batch
    output: Host
    state: State


class Keeper:
    """While one is in force, each call of a temporal layer asks it for a state and reports back."""

    is_stream = False

    def __init__(self, wanted: Wanted) -> None:
        self.wanted = wanted
        self.visits: list[Visit] = []

    def recall(self, layer: Model, batch: Batch) -> State | None:
        """The state for this call to start from. None is rest."""
        return None

    def in_force(self) -> AbstractContextManager[None]:
        return setting(KEEPER, self)


KEEPER: ContextVar[Keeper | None] = ContextVar("snnlayers_keeper", default=None)
