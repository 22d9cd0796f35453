"""Training, an epoch at a time."""

import math
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from thinc.api import Model

from ..bridge.routes.repeating import for_training_loop
from .health import Health
from .process_group import ProcessGroup
from .schedules import Schedule
from .tasks.batches import Examples
from .tasks.losses import Loss, Metric


@dataclass
class Epochs:
    model: Model
    optimizer: Any
    get_loss: Loss
    metrics: dict[str, Metric]
    schedule: Schedule
    augment: Callable[[Any], Any] | None

    def __post_init__(self) -> None:
        self.group, self.health = ProcessGroup(self.model), Health(self.model)

    def run(
        self, examples: Examples, sizes: list[int], epoch: int, epochs: int, tick: Callable[[], Any]
    ) -> dict[str, float]:
        """The means of the loss and the metrics over the batches."""
        # Made anew, as a callback may have timed or frozen a layer.
        model, totals = for_training_loop(self.model), np.zeros(1 + len(self.metrics))
        for index, (X, targets) in enumerate(examples.batches(sizes, shuffle=True)):
            X = X if self.augment is None else self.augment(X)
            factor = self.schedule((epoch + index / len(sizes)) / epochs)
            with _whole_step(self.model):
                totals += sizes[index] * np.array(self._step(model, X, targets, factor, epoch))
            tick()
        means = self.group.mean((totals / len(examples)).tolist(), len(examples))
        return dict(zip(("loss", *self.metrics), means, strict=True))

    def _step(self, model: Model, X: Any, targets: Any, factor: float, epoch: int) -> list[float]:
        outputs, backprop = model.begin_update(X)
        gradient, loss = self.get_loss(outputs, targets)
        if not math.isfinite(loss):
            cause = self.health.find_nan(X)
            raise FloatingPointError(f"the loss is {loss} in epoch {epoch + 1}: {cause}")
        figures = [float(loss), *(metric(outputs, targets) for metric in self.metrics.values())]
        share = self.group.share(len(targets))
        backprop(gradient if share == 1 else jax.tree.map(partial(np.multiply, share), gradient))
        self.health.check_gradients()

        rate = self.optimizer.learn_rate
        self.optimizer.learn_rate = rate * factor
        try:
            self.model.finish_update(self.optimizer)
        finally:
            self.optimizer.learn_rate = rate
        self.optimizer.step_schedules()
        return figures


@contextmanager
def _whole_step(model: Model) -> Iterator[None]:
    """A first Ctrl-C waits for the step to end. A step that fails leaves no gradient behind."""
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
    except BaseException:
        for node in model.walk():
            for name in node.grad_names:
                node.get_grad(name).fill(0)
        raise
    finally:
        if defers:
            signal.signal(signal.SIGINT, signal.default_int_handler)
    if pressed:
        raise KeyboardInterrupt
