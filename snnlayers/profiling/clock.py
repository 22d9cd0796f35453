"""Booking calls in a ledger, each without the time of the calls within it."""

import copy
import threading
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from thinc.api import Model

from ..kernels.dispatch import BACKEND
from ..timing import journal
from ..timing.benchmark import wait_for
from ..timing.compilations import COUNT
from ..timing.journal import StampedRun
from .explaining import Inputs
from .ledger import OPTIMIZER, Ledger
from .tally import Tally, size_of


class Identity(NamedTuple):
    name: str
    kind: str
    is_folded: bool = False


@dataclass
class _Frame:
    tally: Tally
    case: tuple[bool, int]
    in_children: float = 0.0
    compiling_in_children: float = 0.0


class _Stack(threading.local):
    def __init__(self) -> None:
        self.frames: list[_Frame] = []
        self.booked_compiling = 0.0


class Clock:
    def __init__(self) -> None:
        self.ledger, self._stack = Ledger(), _Stack()
        self._inputs: dict[int, Inputs] = {}
        self._compiling_before = COUNT.seconds

    def __reduce__(self) -> tuple:
        return _stopped_clock, ()

    def stop(self) -> None:
        self.ledger.close()
        compiling = COUNT.seconds - self._compiling_before
        self.ledger.compiling += max(0.0, compiling - self._stack.booked_compiling)  # whole steps

    def take_inputs(self) -> list[Inputs]:
        inputs, self._inputs = self._inputs, {}
        return list(inputs.values())

    def note_input(self, layer: Model, X: Any, is_train: bool) -> tuple[bool, int]:
        """Keep the largest input of a call from outside, and give the case of this call."""
        if self._stack.frames:
            return is_train, self._stack.frames[-1].case[1]
        if not self.ledger.is_closed:
            self._keep(layer, X, is_train, 1, is_compiled_step=False)
        return is_train, _batch_size(X)

    def time(
        self,
        identity: Identity,
        phase: str,
        case: tuple[bool, int],
        function: Callable,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        if self.ledger.is_closed:  # a copy of the model, or a backprop, has outlived the block
            return function(*args, **kwargs)
        frames = self._stack.frames
        if frames and frames[-1].tally.phase == "init":  # trial passes are part of it
            phase = "init"
        frame = _Frame(
            self.ledger.tally(identity.name, identity.kind, phase, identity.is_folded), case
        )
        frames.append(frame)
        compiled_before, start = COUNT.seconds, perf_counter()
        try:
            return wait_for(function(*args, **kwargs))
        finally:
            seconds = perf_counter() - start
            compiling = min(max(COUNT.seconds - compiled_before, 0), seconds)
            frames.pop()
            frame.tally.add(seconds - compiling, seconds - compiling - frame.in_children, case)
            self.ledger.add_event(
                frame.tally, start, seconds, compiling - frame.compiling_in_children
            )
            if frames:
                frames[-1].in_children += (
                    frame.in_children if identity.is_folded else seconds - compiling
                )
                frames[-1].compiling_in_children += compiling
            else:
                self.ledger.compiling += compiling
                self._stack.booked_compiling += compiling

    def watch(self, jitted: Any, args: tuple) -> None:
        if self._stack.frames:
            self._stack.frames[-1].tally.note_pass(jitted, args)

    def add_steps(self, run: StampedRun) -> None:
        X = run.first_input()
        self._keep(run.model, X, True, run.n_steps, is_compiled_step=True)
        identities = {timed.number: timed.identity for timed, _ in run.timers}
        identities[journal.OPTIMIZER] = Identity(OPTIMIZER, OPTIMIZER)
        parents = {timed.number: parent for timed, parent in run.timers}
        all_spans = [spans for spans in run.spans if spans.number in identities]
        for spans in all_spans:
            own = np.array(spans.seconds)
            for child in all_spans:
                if parents.get(child.number) == spans.number and child.phase == spans.phase:
                    own -= np.resize(child.seconds, len(own))
            name, kind, _ = identities[spans.number]
            tally = self.ledger.tally(name, kind, spans.phase.lower() or OPTIMIZER)
            tally.uses_kernels = tally.uses_kernels or spans.uses_kernels
            case = True, _batch_size(X) if spans.phase else 0
            for start, seconds, alone in zip(
                spans.starts, spans.seconds, own.clip(0).tolist(), strict=True
            ):
                tally.add(seconds, alone, case)
                self.ledger.add_event(tally, start, seconds)

    def _keep(
        self, layer: Model, X: Any, is_train: bool, n_calls: int, is_compiled_step: bool
    ) -> None:
        size, kept = size_of(X), self._inputs.get(layer.id)
        n_calls, total = (
            n_calls + (kept.n_calls if kept else 0),
            n_calls * size + (kept.total_size if kept else 0),
        )
        if kept is None or (is_train, size) > (kept.is_train, kept.size):
            X = copy.deepcopy(X) if size else X  # the caller may fill its arrays again
            kept = Inputs(layer, X, size, is_train, is_compiled_step, BACKEND.get())
        kept.n_calls, kept.total_size = n_calls, total
        self._inputs[layer.id] = kept


def _batch_size(X: Any) -> int:
    X = getattr(X, "lengths", X)
    return len(X) if isinstance(X, list) or getattr(X, "ndim", 0) > 0 else 0


def _stopped_clock() -> Clock:
    clock = Clock()
    clock.stop()
    return clock
