"""Outputs and targets as matrices with a row per sample or per step, in NumPy or under a trace."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ...arrays import Host
from ...bridge.batches.sequences import Batch, unpack
from ...core.masking import valid_steps
from ...core.signals.reductions import reduce_steps
from ...core.types import Lengths
from ...layers.shaping.reduce_time import reduce_time
from ...programs.nested import lengths_for


class TracedOutput(NamedTuple):
    """A model's output inside a compiled step, with the `lengths` of a nested program."""

    data: Array
    lengths: Lengths


class Rows(NamedTuple):
    """NumPy rows leave padding out. Traced ones must keep it, and `valid` is 0 there."""

    guesses: Any
    truths: Any
    valid: Any
    count: Any
    restore: Callable[[Any], Any]
    """From rows to the form of the outputs."""

    @property
    def is_traced(self) -> bool:
        return isinstance(self.guesses, Array)

    @property
    def xp(self) -> Any:
        return jnp if self.is_traced else np

    def mean(self, values: Any) -> Any:
        """The sum of each row of `values`, averaged over the rows."""
        if self.is_traced:
            return jnp.where(self.valid, values, 0).sum() / self.count
        return float(values.sum(dtype=np.float64) / self.count)

    def gradient(self, slopes: Any) -> Any:
        """That of such a mean, from the slope of each value."""
        return self.restore(
            (jnp.where(self.valid, slopes, 0) if self.is_traced else slopes) / self.count
        )

    def checked(self, values: Any, allowed: Any, message: str) -> Any:
        """`values`, if all are `allowed`. A trace cannot raise, and gives NaN for the others."""
        if self.is_traced:
            return jnp.where(allowed, values, jnp.nan)
        if (wrong := values[~allowed]).size:
            raise ValueError(f"{message}; got {wrong[0]:g}")
        return values


def as_rows(outputs: Any, targets: Any) -> Rows:
    """One number for a row of several outputs is a label, and comes back as a one-hot row."""
    if isinstance(outputs, TracedOutput):
        return _traced_rows(outputs, targets)
    batch, given = unpack(outputs), read_targets(targets)
    truths = _beside(batch.data.shape, given.data)
    if batch.lengths is not None or given.lengths is not None:
        check_lengths(batch.all_lengths(), given.all_lengths(), "in this batch, sample")
    rows = batch.valid_rows(truths)
    if truths.shape != batch.data.shape:
        check_labels(rows, batch.data.shape[-1])
        rows = rows == np.arange(batch.data.shape[-1])

    def restore(rows: Host) -> Any:
        return batch.repack(batch.from_rows(rows))

    return Rows(batch.valid_rows(batch.data), rows.astype(np.float32), True, len(rows), restore)


def _traced_rows(outputs: TracedOutput, targets: Array) -> Rows:
    (y, lengths), width = outputs, outputs.data.shape[-1]
    if y.ndim not in (2, 3):
        raise ValueError("a compiled loss takes rows, or sequences of rows")
    truths = _beside(y.shape, targets)
    truths, guesses = truths.reshape(-1, truths.shape[-1]), y.reshape(-1, width)
    if truths.shape != guesses.shape:
        one_hot = truths == jnp.arange(width)[None]
        truths = jnp.where(one_hot.any(axis=1, keepdims=True), one_hot, jnp.nan)
    valid: Any = True
    count: Any = len(guesses)
    if lengths is not None:
        valid = valid_steps(lengths, y.shape[1] if y.ndim == 3 else 1).reshape(-1, 1)
        guesses, count = jnp.where(valid, guesses, 1 / width), valid.sum()
    return Rows(
        guesses, truths, valid, count, lambda rows: TracedOutput(rows.reshape(y.shape), lengths)
    )


def count_rows(outputs: TracedOutput, is_per_step: bool) -> Array:
    """How many rows a loss averages over: the valid steps, or the samples."""
    y, lengths = outputs
    if lengths is None:
        return jnp.asarray(len(y) * (y.shape[1] if is_per_step else 1))
    return jnp.maximum(lengths, 0).sum() if is_per_step else (lengths >= 0).sum()


def _beside(shape: tuple[int, ...], truths: Any) -> Any:
    """Targets with the outputs' number of axes."""
    given = truths.shape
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


def read_targets(targets: Any) -> Batch:
    """Like `unpack`, which takes no list of tags: one number for each step."""
    if isinstance(targets, list | tuple) and len(targets) and np.ndim(targets[0]) == 1:
        return unpack([np.asarray(tags)[:, None] for tags in targets])
    return unpack(targets)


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
    elif np.isfinite(wrong) and wrong != int(wrong):
        advice = ". For regression, end on one output without a softmax"
    raise ValueError(f"labels must be whole numbers {allowed}; got {wrong:g}{advice}")


def check_lengths(expected: Host, found: Host, what: str = "sample") -> None:
    for sample in np.flatnonzero(expected != found)[:1]:
        raise ValueError(
            f"{what} {sample} has {expected[sample]} steps, and its targets have {found[sample]}"
        )
