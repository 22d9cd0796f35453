"""Which classes are taken for which, and the scores that follow from that."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...arrays import Host
from ...display.blocks import Block, Column, Table
from ...display.printable import Printable
from ..process_group import ProcessGroup
from .rows import as_rows, over_time
from .task import Task


@dataclass(frozen=True, repr=False, eq=False)
class Confusion(Printable):
    """`counts[true, predicted]`, of samples or of steps. It prints as a table."""

    counts: Host
    class_names: list[str]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Host:
        return np.array(self.counts, dtype, copy=copy)

    def _blocks(self) -> list[Block]:
        columns = [Column("true \\ predicted", is_left=True), *map(Column, self.class_names)]
        pairs = zip(self.class_names, self.counts.tolist(), strict=True)
        return [Table(columns, [[name, *(f"{n:,}" for n in row)] for name, row in pairs])]


def count_confusions(task: Task, by_peak: bool, outputs: Any, targets: Any) -> Host:
    if not task.has_one_class:
        raise ValueError("confusions are between classes, of which a sample or a step has one")
    if task.reduces_time:
        how = "mean" if task.form == "binary" else "max" if by_peak else "sum"
        outputs = over_time(how, outputs, needs_gradient=False)[0]
    rows = as_rows(outputs, targets)
    kept = slice(None) if rows.weights is None else rows.weights[:, 0] > 0
    guesses, truths = rows.guesses[kept], rows.truths[kept]
    if np.isnan(guesses).any():
        raise FloatingPointError("the model's outputs hold NaN, which is no class")
    if task.form == "binary":
        guesses, truths = (np.hstack([1 - chances, chances]) for chances in (guesses, truths))
    predicted = (-guesses if task.ending.kind == "first_spike" else guesses).argmax(axis=1)
    size = guesses.shape[1]
    pairs = truths.argmax(axis=1) * size + predicted
    return np.bincount(pairs, minlength=size * size).reshape(size, size)


def balanced_accuracy(counts: Host) -> float:
    """The mean recall of the classes that occur."""
    occurring = counts.sum(axis=1)
    return float(np.mean(counts.diagonal()[occurring > 0] / occurring[occurring > 0]))


def macro_f1(counts: Host) -> float:
    """The mean F1 of the classes that occur or are predicted."""
    both = counts.sum(axis=0) + counts.sum(axis=1)
    return float(np.mean(2 * counts.diagonal()[both > 0] / both[both > 0]))


BY_COUNTS = {"balanced_accuracy": balanced_accuracy, "macro_f1": macro_f1}


class Tallying:
    """A metric that is no mean over batches. Its calls only count, and `finish` gives the score."""

    def __init__(self, count: Callable[[Any, Any], Host], score: Callable[[Host], float]) -> None:
        self._count, self._score = count, score
        self._counts: Any = 0

    def __call__(self, outputs: Any, targets: Any) -> float:
        self._counts += self._count(outputs, targets)
        return 0.0

    def finish(self, group: ProcessGroup) -> float:
        counts, self._counts = self._counts, 0
        return self._score(group.total(counts))
