"""Timing every layer of a model for a block."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from thinc.api import Model

from ..bridge.models.structure import check_layer
from ..bridge.routes.passes import WATCHER
from ..bridge.thinc_internals import forward_of, set_forward
from ..context import setting
from .benchmark import wait_for
from .compilations import COUNT
from .names import kind_of, name_layers
from .report import OPTIMIZER, Report
from .tally import Tally


@contextmanager
def profile(model: Model) -> Iterator[Report]:
    """Time every layer of `model`, its compilation and its optimizer, within the block.

    >>> with profile(model) as report:
    ...     fit(model, train, epochs=1)
    >>> print(report)

    The model is left as it was. Every layer becomes a boundary for `jit`, as a timed one is.
    """
    check_layer("model", model)
    clock, names = _Clock(Report()), name_layers(model)
    with ExitStack() as undo:
        for node in model.walk():
            identity = clock, names[node.id], kind_of(node)
            undo.callback(set_forward, node, forward_of(node))
            set_forward(node, _ProfiledForward(forward_of(node), *identity))
            _swap(undo, node, "init", _ProfiledInit(node.init, *identity))
        _swap(undo, model, "__class__", _with_timed_updates(type(model), clock))
        undo.enter_context(setting(WATCHER, clock.watch))
        undo.callback(clock.report.close)
        yield clock.report


def _swap(undo: ExitStack, node: Model, name: str, value: Any) -> None:
    undo.callback(setattr, node, name, getattr(node, name))
    setattr(node, name, value)


@dataclass
class _Frame:
    tally: Tally
    in_children: float = 0.0
    compiling_in_children: float = 0.0


class _Stack(threading.local):
    def __init__(self) -> None:
        self.frames: list[_Frame] = []


class _Clock:
    def __init__(self, report: Report) -> None:
        self.report, self._stack = report, _Stack()

    def __reduce__(self) -> tuple:
        return _stopped_clock, ()

    def time(
        self, name: str, kind: str, phase: str, function: Callable, *args: Any, **kwargs: Any
    ) -> Any:
        if self.report.is_closed:  # a copy of the model, or a backprop, has outlived the block
            return function(*args, **kwargs)
        frames = self._stack.frames
        if frames and frames[-1].tally.phase == "init":  # trial passes are part of it
            phase = "init"
        frame = _Frame(self.report.tally(name, kind, phase))
        frames.append(frame)
        compiled_before, start = COUNT.seconds, perf_counter()
        try:
            return wait_for(function(*args, **kwargs))
        finally:
            seconds = perf_counter() - start
            compiling = min(max(COUNT.seconds - compiled_before, 0), seconds)
            frames.pop()
            frame.tally.add(seconds - compiling, seconds - compiling - frame.in_children)
            self.report.add_event(
                frame.tally, start, seconds, compiling - frame.compiling_in_children
            )
            if frames:
                frames[-1].in_children += seconds - compiling
                frames[-1].compiling_in_children += compiling

    def watch(self, jitted: Any, args: tuple) -> None:
        if self._stack.frames:
            self._stack.frames[-1].tally.note_pass(jitted, args)


def _stopped_clock() -> _Clock:
    clock = _Clock(Report())
    clock.report.close()
    return clock


@dataclass(frozen=True)
class _ProfiledForward:
    forward: Callable
    clock: _Clock
    name: str
    kind: str

    def __call__(self, model: Model, X: Any, is_train: bool) -> tuple[Any, Callable]:
        time, name, kind = self.clock.time, self.name, self.kind
        Y, backprop = time(name, kind, "forward", self.forward, model, X, is_train=is_train)
        return Y, lambda dY: time(name, kind, "backward", backprop, dY)


@dataclass(frozen=True)
class _ProfiledInit:
    init: Callable | None
    clock: _Clock
    name: str
    kind: str

    def __call__(self, model: Model, X: Any = None, Y: Any = None) -> None:
        if self.init is not None:
            self.clock.time(self.name, self.kind, "init", self.init, model, X=X, Y=Y)


def _with_timed_updates(plain: type, clock: _Clock) -> type:
    """A model has slots, so a method can be replaced only through its class."""

    def finish_update(model: Model, optimizer: Any) -> None:
        clock.time(OPTIMIZER, OPTIMIZER, OPTIMIZER, plain.finish_update, model, optimizer)  # type: ignore[attr-defined]

    def reduce(model: Model, protocol: int) -> tuple:
        return object.__new__, (plain,), *plain.__reduce_ex__(model, 4)[2:]  # type: ignore[call-arg, arg-type]

    methods = {"finish_update": finish_update, "__reduce_ex__": reduce}
    return type(plain.__name__, (plain,), {"__slots__": ()} | methods)
