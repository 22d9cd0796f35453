"""One epoch of training."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from itertools import starmap
from typing import Any

import numpy as np

from ..arrays import Host
from .augmenting import Augment
from .schedules import Factors, Schedule
from .steps.stepper import Stepper
from .tasks.batches import Examples


@dataclass(frozen=True)
class Epochs:
    """`sizes` are those of an epoch's batches. A loader's may differ from epoch to epoch."""

    stepper: Stepper
    examples: Examples
    sizes: list[int]
    n_epochs: int
    schedules: dict[str, Schedule]
    augment: Augment | None

    def run(self, epoch: int, tick: Callable[[int], Any]) -> tuple[list[float], int]:
        """The means of the loss and the metrics, and the number of samples."""
        parts = self.examples.inputs, self.examples.targets
        is_plain = self.augment is None and all(isinstance(part, np.ndarray) for part in parts)
        totals: Any = 0.0
        n_samples = 0
        for size, scores in (self._many_at_once if is_plain else self._one_by_one)(epoch):
            totals += size * scores.sum(axis=0, dtype=float)
            n_samples += size * len(scores)
            tick(len(scores))
        return (totals / n_samples).tolist(), n_samples

    def _many_at_once(self, epoch: int) -> Iterator[tuple[int, Host]]:
        """For each call, the size of its batches and their scores."""
        examples, sizes, stepper = self.examples, self.sizes, self.stepper
        order, starts = np.random.permutation(len(examples)), np.cumsum([0, *sizes]).tolist()
        n_alike = sizes.count(sizes[0]) if sizes[0] == max(sizes) else 0
        most = min(n_alike, stepper.most_at_once(examples.take(order[: sizes[0]])[0]))
        done = 0
        while done < len(sizes):
            room = max(1, most) if done < n_alike else 1
            count = min(room, stepper.pace, max(1, n_alike - done))
            X, targets = examples.take(order[starts[done] : starts[done + count]])
            factors = [self._factors(epoch, done + step) for step in range(count)]
            scores = stepper.take(X, targets, factors, room, _when(epoch))
            yield sizes[done], scores
            done += len(scores)

    def _one_by_one(self, epoch: int) -> Iterator[tuple[int, Host]]:
        batches = self.examples.batches(self.sizes, shuffle=True)
        is_in_memory = isinstance(self.examples.inputs, list | np.ndarray)
        with ThreadPoolExecutor(1, "snnlayers batches") as worker:
            ahead = _Ahead(starmap(self.augment, batches) if self.augment else batches, worker)
            meanwhile = None if is_in_memory and self.augment is None else ahead.start
            for done, (X, targets) in enumerate(iter(ahead.next, None)):
                factors = [self._factors(epoch, done)]
                yield (
                    len(targets),
                    self.stepper.take(X, targets, factors, 1, _when(epoch), meanwhile),
                )

    def _factors(self, epoch: int, done: int) -> Factors:
        share = (epoch + min(1, done / len(self.sizes))) / self.n_epochs
        return {name: schedule(share) for name, schedule in self.schedules.items()}


def _when(epoch: int) -> str:
    return f" in epoch {epoch + 1}"


class _Ahead:
    """Makes the next batch on a thread, once it is told to `start`.

    By then the step has its random numbers, so they are drawn in the order of a plain loop.
    """

    def __init__(self, batches: Iterator[tuple[Any, Any]], worker: ThreadPoolExecutor) -> None:
        self._batches, self._worker = batches, worker
        self._coming: Future | None = None

    def start(self) -> None:
        self._coming = self._worker.submit(copy_context().run, self._make)

    def next(self) -> Any:
        """The next batch, or None after the last."""
        coming, self._coming = self._coming, None
        return self._make() if coming is None else coming.result()

    def _make(self) -> Any:
        return next(self._batches, None)
