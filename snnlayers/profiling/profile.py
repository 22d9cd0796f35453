"""Timing every layer of a model for a block."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from thinc.api import Model

from ..bridge.models.structure import check_layer
from ..bridge.routes.passes import WATCHER
from ..bridge.thinc_internals import forward_of, set_forward
from ..context import setting
from ..programs.layer import ModelProgram
from ..timing.names import is_folded, kind_of, name_layers
from ..timing.stamps import Timed
from .clock import Clock, Identity
from .explaining import explain
from .ledger import OPTIMIZER
from .report import Report


@contextmanager
def profile(model: Model) -> Iterator[Report]:
    """Time every layer of `model`, its compilation and its optimizer, within the block.

    >>> with profile(model) as report:
    ...     fit(model, train, epochs=1)
    >>> print(report)

    In `fit` and `Trainer` the clock is read inside the compiled step. Under `jit` every layer is
    compiled apart, as a timed one is. When the block ends, a copy of the model runs on its largest
    input again, to measure activity and memory. The model is left as it was.
    """
    check_layer("model", model)
    clock, names = Clock(), name_layers(model)
    with ExitStack() as undo:
        for node in model.walk():
            identity = Identity(names[node.id], kind_of(node), is_folded(node))
            undo.callback(set_forward, node, forward_of(node))
            set_forward(node, _ProfiledForward(forward_of(node), clock, identity))
            _swap(undo, node, "init", _ProfiledInit(node.init, clock, identity))
        _swap(undo, model, "__class__", _with_timed_updates(type(model), clock))
        undo.enter_context(setting(WATCHER, clock.watch))
        undo.callback(clock.stop)
        yield Report(clock.ledger)
    explain(clock.ledger, model, clock.take_inputs())


def _swap(undo: ExitStack, node: Model, name: str, value: Any) -> None:
    undo.callback(setattr, node, name, getattr(node, name))
    setattr(node, name, value)


@dataclass(frozen=True)
class _ProfiledForward:
    forward: Callable
    clock: Clock
    identity: Identity

    @property
    def is_traceable(self) -> bool:
        return self.clock.ledger.is_closed  # a copy of the model has outlived the block

    def around(self, layer: Model, program: ModelProgram, number: int) -> ModelProgram:
        if self.identity.is_folded:
            return program
        hear = self.clock.add_steps
        return Timed(
            parts=(program,), number=number, is_profiled=True, hear=hear, identity=self.identity
        )

    def __call__(self, model: Model, X: Any, is_train: bool) -> tuple[Any, Callable]:
        time, identity = self.clock.time, self.identity
        case = self.clock.note_input(model, X, is_train)
        Y, backprop = time(identity, "forward", case, self.forward, model, X, is_train=is_train)
        return Y, lambda dY: time(identity, "backward", case, backprop, dY)


@dataclass(frozen=True)
class _ProfiledInit:
    forward: Callable | None
    clock: Clock
    identity: Identity

    def __call__(self, model: Model, X: Any = None, Y: Any = None) -> None:
        if self.forward is not None:
            self.clock.time(self.identity, "init", (False, 0), self.forward, model, X=X, Y=Y)


def _with_timed_updates(plain: Any, clock: Clock) -> type:
    """A model has slots, so a method can be replaced only through its class."""

    def finish_update(model: Model, optimizer: Any) -> None:
        identity = Identity(OPTIMIZER, OPTIMIZER)
        clock.time(identity, OPTIMIZER, (True, 0), plain.finish_update, model, optimizer)

    def reduce(model: Model, protocol: int) -> tuple:
        return object.__new__, (plain,), *plain.__reduce_ex__(model, 4)[2:]

    methods = {"finish_update": finish_update, "__reduce_ex__": reduce}
    return type(plain.__name__, (plain,), {"__slots__": (), "unwatched": plain} | methods)
