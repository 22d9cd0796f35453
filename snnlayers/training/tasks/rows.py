"""Outputs and targets as matrices with a row per sample or per step, in NumPy or under a trace."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ...arrays import Host
from ...bridge.batches.sequences import unpack
from ...core.masking import valid_steps
from ...core.signals.reductions import reduce_steps
from ...core.types import Lengths
from ...layers.shaping.reduce_time import reduce_time
from ...programs.nested import lengths_for
from .targets import LEFT_OUT, read_targets


class TracedOutput(NamedTuple):
    """A model's output inside a compiled step, with the `lengths` of a nested program."""

    data: Array
    lengths: Lengths


class Weighing(NamedTuple):
    """Targets, with how a loss is to count them."""

    targets: Any
    class_weights: tuple[float, ...] | None = None
    at_every_step: bool = False
    """Whether each sample's one target holds for all of its steps."""


class Rows(NamedTuple):
    """NumPy rows leave padding out. Traced ones must keep it, and `weights` is 0 there."""

    guesses: Any
    truths: Any
    weights: Any
    """A column, or None if all rows count alike."""
    restore: Callable[[Any], Any]
    """From rows to the form of the outputs."""

    @property
    def is_traced(self) -> bool:
        return isinstance(self.guesses, Array)

    @property
    def xp(self) -> Any:
        return jnp if self.is_traced else np

    @property
    def count(self) -> Any:
        return len(self.guesses) if self.weights is None else self.weights.sum()

    def weighted(self, values: Any) -> Any:
        if self.weights is None:
            return values
        return self.xp.where(self.weights == 0, 0, values) * self.weights

    def mean(self, values: Any) -> Any:
        """The sum of each row of `values`, averaged over the rows."""
        if self.is_traced:
            return self.weighted(values).sum() / self._divisor()
        return float(self.weighted(values).sum(dtype=np.float64) / self._divisor())

    def gradient(self, slopes: Any) -> Any:
        """That of such a mean, from the slope of each value."""
        return self.restore(self.weighted(slopes) / self._divisor())

    def _divisor(self) -> Any:
        return self.count + (self.count == 0)

    def checked(self, values: Any, allowed: Any, message: str) -> Any:
        """`values`, if all are `allowed`. A trace cannot raise, and gives NaN for the others."""
        if self.is_traced:
            return jnp.where(allowed, values, jnp.nan)
        if (wrong := values[~allowed]).size:
            raise ValueError(f"{message}; got {wrong[0]:g}")
        return values


def as_rows(outputs: Any, targets: Any) -> Rows:
    """One number for a row of several outputs is a label, and comes back as a one-hot row."""
    weighing = targets if isinstance(targets, Weighing) else Weighing(targets)
    rows = (_traced_rows if isinstance(outputs, TracedOutput) else _host_rows)(outputs, weighing)
    xp, truths, width = rows.xp, rows.truths, rows.guesses.shape[1]
    is_given = (truths != LEFT_OUT).all(axis=1, keepdims=True)
    if rows.is_traced or not is_given.all():
        weights = is_given.astype(np.float32) if rows.weights is None else rows.weights * is_given
        truths, rows = xp.where(is_given, truths, 0), rows._replace(weights=weights)
    if truths.shape[1] != width:
        if not rows.is_traced:
            check_labels(truths, width)
        one_hot = truths == xp.arange(width)[None]
        truths = xp.where(one_hot.any(axis=1, keepdims=True), one_hot, np.float32(np.nan))
    if weighing.class_weights is not None:
        by_class = np.array([weighing.class_weights], np.float32)
        if width == 1:
            own = by_class[:, :1] * (1 - truths) + by_class[:, 1:] * truths
        else:
            own = (truths * by_class).sum(axis=1, keepdims=True)
        rows = rows._replace(weights=rows.weighted(own.astype(np.float32)))
    return rows._replace(truths=truths if rows.is_traced else truths.astype(np.float32))


def _host_rows(outputs: Any, weighing: Weighing) -> Rows:
    batch, given = unpack(outputs), read_targets(weighing.targets)
    truths = _beside(batch.data.shape, given.data, weighing.at_every_step)
    if not weighing.at_every_step and (batch.lengths is not None or given.lengths is not None):
        check_lengths(batch.all_lengths(), given.all_lengths(), "in this batch, sample")

    def restore(rows: Host) -> Any:
        return batch.repack(batch.from_rows(rows))

    return Rows(batch.valid_rows(batch.data), batch.valid_rows(truths), None, restore)


def _traced_rows(outputs: TracedOutput, weighing: Weighing) -> Rows:
    (y, lengths), width = outputs, outputs.data.shape[-1]
    if y.ndim not in (2, 3):
        raise ValueError("a compiled loss takes rows, or sequences of rows")
    truths = _beside(y.shape, weighing.targets, weighing.at_every_step)
    truths, guesses, weights = truths.reshape(-1, truths.shape[-1]), y.reshape(-1, width), None
    if lengths is not None:
        valid = valid_steps(lengths, y.shape[1] if y.ndim == 3 else 1).reshape(-1, 1)
        guesses, weights = jnp.where(valid, guesses, 1 / width), valid.astype(np.float32)
    return Rows(guesses, truths, weights, lambda rows: TracedOutput(rows.reshape(y.shape), lengths))


def count_samples(outputs: Any) -> Any:
    if not isinstance(outputs, TracedOutput):
        return len(unpack(outputs).data)
    return len(outputs.data) if outputs.lengths is None else (outputs.lengths >= 0).sum()


def _beside(shape: tuple[int, ...], truths: Any, at_every_step: bool) -> Any:
    """Targets with the outputs' number of axes."""
    given = truths.shape
    if at_every_step:
        rows = truths.reshape(len(truths), 1, -1)
        truths = rows.__array_namespace__().broadcast_to(rows, (len(rows), shape[1], rows.shape[2]))
    truths = truths[..., None] if given == shape[:-1] else truths
    if truths.shape not in (shape, (*shape[:-1], 1)):
        raise ValueError(f"targets must suit the model's output {shape}; got shape {given}")
    return truths


def elementwise(function: Callable[..., Any], *signals: Any) -> Any:
    """`function(xp, *arrays)` of outputs, or of their gradients, in the form of the first."""
    if isinstance(signals[0], TracedOutput):
        return signals[0]._replace(data=function(jnp, *(signal.data for signal in signals)))
    batches = list(map(unpack, signals))
    return batches[0].repack(function(np, *(batch.data for batch in batches)))


def over_time(
    how: str, outputs: Any, needs_gradient: bool = True
) -> tuple[Any, Callable[[Any], Any]]:
    """Each sample's steps reduced, and the way back for a gradient."""
    if not isinstance(outputs, TracedOutput):
        return reduce_time(how)(outputs, needs_gradient)
    y, lengths = outputs
    if y.ndim != 3:
        raise ValueError("only a sequence can be reduced over time")
    reduced, pull_back = jax.vjp(lambda y: reduce_steps(how, y, lengths), y)
    rows = TracedOutput(reduced, lengths_for(reduced, None, lengths))
    return rows, lambda gradient: TracedOutput(pull_back(gradient.data)[0], lengths)


def check_labels(labels: Host, n_classes: int | None) -> None:
    with np.errstate(invalid="ignore"):
        is_label = (labels >= 0) & (labels < (n_classes or np.inf)) & (labels % 1 == 0)
    if is_label.all():
        return
    allowed = "of at least 0"
    if n_classes:
        allowed = f"from 0 to {n_classes - 1}, as the model has {n_classes} outputs"
    wrong, advice = labels[~is_label][0], ""
    if (labels.min(), labels.max()) == (1, n_classes):
        advice = ". These count from 1, so subtract 1"
    elif wrong in (-1, -100):
        advice = f". If that marks what has no label, give ignore_label={wrong:g}"
    elif np.isfinite(wrong) and wrong != int(wrong):
        advice = ". For regression, end on one output without a softmax"
    raise ValueError(f"labels must be whole numbers {allowed}; got {wrong:g}{advice}")


def check_lengths(expected: Host, found: Host, what: str = "sample") -> None:
    for sample in np.flatnonzero(expected != found)[:1]:
        raise ValueError(
            f"{what} {sample} has {expected[sample]} steps, and its targets have {found[sample]}"
        )
