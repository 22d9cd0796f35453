"""Where a compiled model's arrays go. This is one device; `sharding` has the others."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from thinc.api import Model

from .compiled import Transfer
from .host import Host
from .padding import Fitted


@dataclass
class Call(Transfer):
    """The arguments of a compiled pass. `rest` is `(fixed values, lengths, present, key)`."""

    trained: Any
    x: Any
    rest: tuple


@dataclass(frozen=True)
class Placement:
    def check_running_outside(self, model: Model, reason: BaseException | None) -> None:
        """Refuse to run a layer uncompiled if that would be wrong."""

    def begin(
        self,
        layers: list[Model],
        fitted: Fitted,
        key: Host | None,
        values: tuple,
        reread: Callable[[], tuple],
    ) -> Call:
        trained, fixed = values
        return Call(trained, fitted.x, (fixed, fitted.lengths, fitted.present, key))

    def tracing(self) -> AbstractContextManager:
        return nullcontext()

    def summed(self, values: Any) -> Any:
        """Traced values that every process needs whole."""
        return values

    def by_rows(self, rows: Any) -> Any:
        """A traced batch, of which each process needs its own rows."""
        return rows
