"""Getting state to the layers and their results back, through combinators that know of neither."""

from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import NamedTuple

from thinc.api import Model

from ...arrays import Host
from ...context import setting
from ...programs.base import Record, Result
from ...programs.layer import States
from ..batches.sequences import Batch


class LayerCall(NamedTuple):
    layer: Model
    batch: Batch
    output: Host
    record: Record | None


class SideChannel:
    """While it is open, each compiled pass asks it where to start, and tells it how it ended."""

    record = False
    in_chunks = False
    """Whether it carries state."""
    cumulative = False

    def states_for(self, layers: list[Model], batch: Batch) -> States:
        """Where these calls of layers start."""
        return ()

    def note(self, layers: list[Model], batch: Batch, result: Result) -> None:
        raise NotImplementedError

    def opened(self) -> AbstractContextManager[None]:
        return setting(CHANNEL, self)


class Observer(SideChannel):
    """Keeps each call of one of snnlayers' layers. While it is open, `jit` runs them one by one."""

    def __init__(self, record: bool = False) -> None:
        self.record = record
        self.calls: list[LayerCall] = []

    def note(self, layers: list[Model], batch: Batch, result: Result) -> None:
        (layer,), (record,) = layers, result.records or (None,)
        self.calls.append(LayerCall(layer, batch, result.y, record))


CHANNEL: ContextVar[SideChannel | None] = ContextVar("snnlayers_channel", default=None)
