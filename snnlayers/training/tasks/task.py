"""Deciding what a model is to learn, from its last layer and its targets.

`fit` and `evaluate` both ask here, and what could be meant in two ways is refused.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ...arrays import Host
from ...bridge.batches.host import is_discrete
from ...bridge.models.gradient_kinds import USE_INSTEAD
from ...layers.readout import ONE_OUTPUT
from .ending import Ending
from .losses import are_probabilities
from .rows import check_labels
from .targets import LEFT_OUT, read_targets

Form = Literal["labels", "one_hot", "marked", "probabilities", "binary", "values"]
"""In "marked" rows one class stands out, but not as 1 among 0s. "binary" is yes or no by output."""

_FOR_CLASSES = {"cross_entropy", "count", "rate", "peak", "first_spike"}
_FOR_CLASSES |= {"accuracy", "peak_accuracy", "balanced_accuracy", "macro_f1"}


@dataclass(frozen=True)
class Task:
    form: Form
    width: int
    """The number of outputs that the targets call for."""
    is_per_step: bool
    ending: Ending

    @property
    def has_classes(self) -> bool:
        return self.form != "values"

    @property
    def has_one_class(self) -> bool:
        """Whether each sample or step is of one class, and not a yes or no for several."""
        return self.has_classes and not (self.form == "binary" and self.width > 1)

    @property
    def reduces_time(self) -> bool:
        """Whether a whole sequence of outputs answers to one target."""
        return self.ending.n_steps is not None and not self.is_per_step

    def default_loss(self) -> str:
        if self.form == "marked" or (self.form == "values" and self.ending.kind == "softmax"):
            raise ValueError(
                "the targets' rows are not probabilities: they must be at least 0 and add up to 1. "
                'Pass labels or one-hot rows for classes, or give loss="mse" to fit these values'
            )
        if self.ending.is_glm:
            return self.ending.kind
        if self.ending.carries == "spike times" and self.is_per_step:
            return "van_rossum"
        if self.has_classes and self.ending.kind == "sigmoid":
            return "count" if self.reduces_time else "bernoulli"
        if not self.has_classes:
            return "mse"
        if self.ending.kind == "first_spike":
            return "first_spike"
        return "count" if self.reduces_time else "cross_entropy"

    def default_metric(self, loss: str | None) -> str:
        if self.ending.is_glm:
            return "log_likelihood"
        if not self.has_classes:
            return "van_rossum" if loss == "van_rossum" else "mse"
        return "peak_accuracy" if loss == "peak" else "accuracy"

    def check_trains_with(self, loss: str) -> None:
        """Refuse a loss that would spoil spike-time gradients."""
        carries = self.ending.carries
        if (carries == "spike times" and loss != "van_rossum") or (carries, loss) == (
            "jumps",
            "peak",
        ):
            raise ValueError(
                f'the model has spike-time gradients, and the loss "{loss}" of its output has no '
                f"derivative by a spike's time. {USE_INSTEAD}"
            )

    def check_suits(self, name: str) -> None:
        """Refuse a loss or a metric whose figure would mean nothing."""
        is_accuracy = name.endswith(("accuracy", "f1"))
        if name == "van_rossum" and not self.is_per_step:
            raise ValueError("van_rossum needs targets that are spike trains, like the outputs")
        if name in _FOR_CLASSES and (
            self.form == "values" or (self.form in ("marked", "binary") and not is_accuracy)
        ):
            raise ValueError(
                f"{name} needs an output for each of at least two classes, and labels or rows "
                f"that add up to 1; got {self.width} outputs with other targets"
            )


def decide(ending: Ending, targets: object, asked: str | None, are_names: bool = False) -> Task:
    """`asked` is the loss or else the metric that the user named, which may settle a doubt."""
    if ending.kind == "softmax" and ending.width == 1:
        raise ValueError(ONE_OUTPUT)
    batch = read_targets(targets)
    is_per_step = batch.data.ndim > 2 or _has_a_number_per_step(ending, batch.data, asked)
    if is_per_step and ending.n_steps is None:
        raise ValueError(
            "the targets are sequences, and the model gives one row for each sample. Give one "
            "target for each sample, or end on Readout(reduce=None)"
        )
    is_flat = batch.data.ndim == 1 or (is_per_step and batch.data.ndim == 2)
    is_flat = is_flat or (isinstance(targets, list) and np.ndim(targets[0]) == 1)
    rows = batch.data.reshape(-1, 1) if is_flat and batch.lengths is None else batch.data
    rows = rows.reshape(-1, rows.shape[-1]) if rows.ndim > 3 else batch.valid_rows(rows)

    rows = _without_left_out(rows)
    are_spike_trains = is_per_step and (asked == "van_rossum" or ending.carries == "spike times")
    if are_spike_trains and ending.width not in (None, rows.shape[1]):
        raise ValueError(
            f"the targets must be spike trains like the model's {ending.width} outputs; "
            f"got shape {batch.data.shape}"
        )
    if ending.is_glm or are_spike_trains:
        return Task("values", rows.shape[1], is_per_step, ending)
    if rows.shape[1] > 1:
        if ending.width not in (None, rows.shape[1]):
            raise ValueError(
                f"targets must suit the model's {ending.width} outputs; "
                f"got shape {batch.data.shape}"
            )
        return Task(_form_of_rows(ending, rows, asked), rows.shape[1], is_per_step, ending)
    numbers = rows[:, 0]
    form = _form_of_numbers(ending, numbers, asked, is_flat, are_names or numbers.dtype == bool)
    if form != "labels":
        return Task(form, 1, is_per_step, ending)
    check_labels(numbers, ending.width)
    return Task(form, ending.width or max(int(numbers.max()), 1) + 1, is_per_step, ending)


def _without_left_out(rows: Host) -> Host:
    is_left_out = rows == LEFT_OUT
    if not is_left_out.any():
        return rows
    if (is_left_out != is_left_out[:, :1]).any():
        raise ValueError("a step or a sample is left out as a whole, so mask all of its targets")
    if is_left_out.all():
        raise ValueError("all the targets are left out")
    return rows[~is_left_out[:, 0]]


def _has_a_number_per_step(ending: Ending, targets: Host, asked: str | None) -> bool:
    """(samples, n) is that, or a row for each sample."""
    if targets.ndim != 2 or targets.shape[1] != ending.n_steps:
        return False
    if asked in ("count", "rate", "peak", "peak_accuracy"):
        return False
    if ending.width == targets.shape[1] > 1 and are_probabilities(targets):
        raise ValueError(
            f"targets of shape {targets.shape} may be a row of classes for each sample or a label "
            "for each step. Give labels as (samples,) or (samples, steps, 1)"
        )
    return True


def _form_of_numbers(
    ending: Ending, numbers: Host, asked: str | None, is_flat: bool, are_classes: bool
) -> Form:
    is_yes_or_no = ending.kind == "sigmoid" and np.isin(numbers, (0, 1)).all()
    if ending.width == 1:
        if are_classes and not is_yes_or_no and asked != "mse":
            raise ValueError(
                "the targets are classes, and the model has one output. Give each class an output "
                "or, for two classes, end on Thinc's Sigmoid(1)"
            )
        return "binary" if is_yes_or_no else "values"
    if ending.width or are_classes or asked in _FOR_CLASSES:
        return "labels"
    if ending.kind in ("softmax", "first_spike"):
        return "labels"
    # Nothing but the numbers is left to tell how many outputs the model is to have.
    if asked == "mse" or not (numbers % 1 == 0).all():
        return "values"
    found = np.unique(numbers)
    if is_flat and is_discrete(numbers) and found[0] in (0, 1) and (np.diff(found) == 1).all():
        return "labels"
    if is_yes_or_no:
        return "binary"
    raise ValueError(
        f"the targets, whole numbers from {found[0]:g} to {found[-1]:g}, may be classes or values, "
        'and the last layer does not say. Give loss="cross_entropy" for classes or loss="mse" for '
        "regression, or give that layer its nO"
    )


def _form_of_rows(ending: Ending, rows: Host, asked: str | None) -> Form:
    high, low = rows.max(), rows.min()
    is_high = rows == high
    has_two_levels = (is_high | (rows == low)).all()
    marks_one = has_two_levels and (is_high.sum(axis=1) == 1).all()
    if marks_one and (low, high) == (0, 1):
        return "one_hot"
    if are_probabilities(rows) and (asked != "mse" or ending.kind == "softmax"):
        return "probabilities"
    if ending.kind == "sigmoid" and np.isin(rows, (0, 1)).all():
        return "binary"
    return "marked" if marks_one else "values"
