"""Holding the layers' state outside the model, where stock combinators need not know of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from thinc.api import Model

from ..core.types import State
from .sequences import Batch


class Keeper:
    """While one is in force, each call of a temporal layer asks it for a state and returns one."""

    def __init__(self) -> None:
        self.kept: list[tuple[Model, State]] = []

    def recall(self, layer: Model, batch: Batch) -> State | None:
        """The state for this call to start from. None is rest."""
        return None

    def keep(self, layer: Model, state: State) -> None:
        self.kept.append((layer, state))

    @contextmanager
    def in_force(self) -> Iterator[None]:
        token = KEEPER.set(self)
        try:
            yield
        finally:
            KEEPER.reset(token)


KEEPER: ContextVar[Keeper | None] = ContextVar("snnlayers_keeper", default=None)
