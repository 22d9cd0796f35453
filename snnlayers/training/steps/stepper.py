"""Taking each step in the best way that it allows."""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from thinc.api import Model

from ...arrays import Host
from ...bridge.routes.running import PLAIN
from ...bridge.routes.sharding import sharded_layers
from ..health import Health
from ..schedules import Factors
from ..tasks.goal import Goal
from ..tasks.objectives import BuiltIn
from .compiled import CompiledSteps
from .optax_optimizer import OptaxOptimizer, is_optax
from .residence import Residence
from .stages import StagedSteps
from .thinc_optimizer import ThincOptimizer


class Stepper:
    def __init__(self, model: Model, optimizer: Any, goal: Goal, pads_batch: bool) -> None:
        self.health, sharded = Health(model), sharded_layers(model)
        placement = sharded.get(model.id, PLAIN.placement)
        is_by_batch = all(key == model.id and one.split == "batch" for key, one in sharded.items())
        is_whole = isinstance(goal.loss, BuiltIn) and is_by_batch
        self.optimizer: Any = optimizer
        """With its state, as a checkpoint is to hold it."""
        residence = None
        if is_optax(optimizer):
            self.optimizer = OptaxOptimizer(optimizer, model)
            residence = Residence(self.optimizer, placement if is_whole else PLAIN.placement)
        elif ThincOptimizer.can_stand_for(optimizer):
            residence = Residence(
                ThincOptimizer(optimizer), placement if is_whole else PLAIN.placement
            )
        self._residence, self._staged = (
            residence,
            StagedSteps(model, optimizer, residence, goal, self.health),
        )
        self._compiled = None
        if residence is not None and is_by_batch and isinstance(goal.loss, BuiltIn):
            metrics = list(goal.metrics.values())
            self._compiled = CompiledSteps(model, residence, goal.loss, metrics, pads_batch)

    def most_at_once(self, batch: Host) -> int:
        return 1 if self._compiled is None else self._compiled.most_at_once(batch)

    @property
    def pace(self) -> int:
        return 1 if self._compiled is None else self._compiled.pace

    def take(
        self,
        X: Any,
        targets: Any,
        factors: Sequence[Factors],
        room: int = 1,
        when: str = "",
        meanwhile: Callable[[], None] | None = None,
    ) -> Host:
        """A step for each factor on the rate, or at least one, on equal shares of the samples.

        It gives a row of the loss and the metrics for each. `room` is the most that a call like
        this may be given. `meanwhile` is called if the step is compiled, once that has drawn its
        random numbers and is about to run.
        """
        with _deferring_ctrl_c():
            taken = (
                None
                if self._compiled is None
                else self._compiled.take(X, targets, factors, room, meanwhile)
            )
            if taken is not None and len(taken.scores):
                self.health.check_norms([slot.layer for slot in taken.slots], taken.norms)
                return taken.scores
            if len(factors) > 1:
                X, targets = (part[: len(part) // len(factors)] for part in (X, targets))
            return np.array([self._staged.take(X, targets, factors[0], when)])

    def write_back(self) -> None:
        if self._residence is not None:
            self._residence.move_out()


@contextmanager
def _deferring_ctrl_c() -> Iterator[None]:
    """A first Ctrl-C waits for the step to end."""
    pressed: list[int] = []
    defers = threading.current_thread() is threading.main_thread()
    defers = defers and signal.getsignal(signal.SIGINT) is signal.default_int_handler

    def note(number: int, frame: Any) -> None:
        pressed.append(number)
        signal.signal(signal.SIGINT, signal.default_int_handler)

    if defers:
        signal.signal(signal.SIGINT, note)
    try:
        yield
    finally:
        if defers:
            signal.signal(signal.SIGINT, signal.default_int_handler)
    if pressed:
        raise KeyboardInterrupt
