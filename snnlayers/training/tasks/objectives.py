"""Losses and metrics by name, fitted to a task."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from thinc.api import CategoricalCrossentropy, SequenceCategoricalCrossentropy

from ... import checks
from ...arrays import Host
from ...bridge.batches.sequences import unpack
from . import losses, spike_losses
from .confusion import BY_COUNTS, Tallying, count_confusions
from .ending import Ending
from .losses import Loss, Metric
from .rows import Weighing, as_rows, count_samples, elementwise, over_time
from .task import Task

LOSSES: dict[str, Loss] = {
    "cross_entropy": losses.cross_entropy,
    "mse": losses.mean_squared_error,
    "bernoulli": losses.bernoulli,
    "poisson": losses.poisson,
    "count": spike_losses.count_loss,
    "rate": spike_losses.rate_loss,
    "peak": spike_losses.peak_loss,
    "first_spike": spike_losses.first_spike_loss,
    "van_rossum": spike_losses.van_rossum_loss,
}
LOWER_IS_BETTER = ("cross_entropy", "mse", "van_rossum")
METRICS = ("accuracy", "peak_accuracy", "log_likelihood", *LOWER_IS_BETTER, *BY_COUNTS)

THINCS_LOSSES = CategoricalCrossentropy | SequenceCategoricalCrossentropy
_LEAST_SLOPE = np.float32(1e-30)


def known_loss(loss: Any) -> str | None:
    """The name of a loss whose meaning is known. A function of the user's has none."""
    if isinstance(loss, type):
        raise TypeError(f"loss is the class {loss.__name__}. Call it: {loss.__name__}()")
    if isinstance(loss, THINCS_LOSSES):
        return "cross_entropy"
    if options_of(loss):
        return known_loss(loss.func)
    if loss is None or callable(loss):
        return next((name for name, function in LOSSES.items() if function is loss), None)
    return checks.one_of("loss", loss, LOSSES)


def options_of(loss: Any) -> tuple[tuple[str, float], ...]:
    """The numbers that a `partial` gives one of our losses."""
    is_ours = isinstance(loss, partial) and not loss.args and loss.func in LOSSES.values()
    if not is_ours or not all(isinstance(value, Real) for value in loss.keywords.values()):
        return ()
    return tuple(sorted(loss.keywords.items()))


def listed_metrics(metric: Any) -> dict[str, Any]:
    """One metric or several, by name."""
    if not isinstance(metric, list | tuple | Mapping):
        metric = [] if metric is None else [metric]
    elif not metric:
        raise ValueError("metric must name at least one")
    named = metric
    if not isinstance(metric, Mapping):
        named = {known_metric(one) or name_of(one): one for one in metric}
    if len(named) < len(metric):
        raise ValueError("two metrics have one name. Give a dict from names to metrics")
    for one in named.values():
        known_metric(one)
    return {str(name): one for name, one in named.items()}


def known_metric(metric: Any) -> str | None:
    return None if metric is None or callable(metric) else checks.one_of("metric", metric, METRICS)


def name_of(function: Any) -> str:
    function = getattr(function, "func", function)
    return getattr(function, "__name__", type(function).__name__)


@dataclass(frozen=True)
class BuiltIn:
    """One of our losses or metrics. It can be traced, and equal ones share a compiled step."""

    task: Task
    name: str
    is_metric: bool = False
    options: tuple[tuple[str, float], ...] = ()
    class_weights: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        self._function()  # what does not suit the task is refused now

    def __call__(self, outputs: Any, targets: Any) -> Any:
        return self._function()(outputs, self._weighing(targets))

    def count(self, outputs: Any, targets: Any) -> Any:
        """What its figure is a mean over."""
        if self.name == "van_rossum":
            return count_samples(outputs)
        weighing = self._weighing(targets)
        if self.task.reduces_time and not weighing.at_every_step:
            outputs = over_time("sum", outputs, needs_gradient=False)[0]
        return as_rows(outputs, weighing).count

    def _weighing(self, targets: Any) -> Weighing:
        at_every_step = self.task.reduces_time and self.name == "cross_entropy"
        return Weighing(targets, self.class_weights, at_every_step)

    def _function(self) -> Callable[[Any, Any], Any]:
        find = _metric_for if self.is_metric else _loss_for
        return find(self.task, self.name, dict(self.options))


def built_in_metric(task: Task, name: str, loss_name: str | None, loss: Any = None) -> Metric:
    """The `loss` lends its options to a metric of its own name."""
    if name not in BY_COUNTS:
        return BuiltIn(task, name, True, options_of(loss) if name == loss_name else ())
    task.check_suits(name)
    return Tallying(partial(count_confusions, task, loss_name == "peak"), BY_COUNTS[name])


def thincs_loss(task: Task, given: Any) -> Loss:
    _loss_for(task, "cross_entropy", {})  # what does not suit the task is refused now
    return partial(_with_true_figure, given)


def _loss_for(task: Task, name: str, options: dict[str, float]) -> Loss:
    """The loss `name`, with the gradient that the model's backprop takes."""
    task.check_suits(name)
    ending = task.ending
    if name == "poisson" or (ending.kind == "poisson" and name in ("bernoulli", "cross_entropy")):
        if name != ending.kind:
            raise ValueError('the loss "poisson" and a SpikeGLM of that family go together')
        return losses.poisson
    loss = partial(LOSSES[name], **({"dt": ending.dt} if name == "van_rossum" else {}) | options)
    if name == "cross_entropy" and ending.kind in ("values", "sigmoid"):
        return losses.logit_cross_entropy
    gives_logit_gradient = name in ("cross_entropy", "bernoulli")
    if gives_logit_gradient and not ending.takes_logit_gradient and ending.kind != "values":
        return partial(_by_outputs, name)
    if not gives_logit_gradient and ending.takes_logit_gradient and ending.kind != "unknown":
        return partial(_by_logits, loss, ending)
    return loss


def _metric_for(task: Task, name: str, options: dict[str, float]) -> Metric:
    task.check_suits(name)
    if name == "peak_accuracy":
        return spike_losses.peak_accuracy
    if name == "log_likelihood":
        loss = losses.poisson if task.ending.kind == "poisson" else losses.bernoulli
        return lambda outputs, targets: -loss(outputs, targets)[1]
    if name != "accuracy":
        named = _loss_for(task, name, options)
        return lambda outputs, targets: named(outputs, targets)[1]
    if task.ending.kind == "first_spike":
        return spike_losses.first_spike_accuracy
    if task.form == "binary":
        return losses.binary_accuracy
    return spike_losses.count_accuracy if task.reduces_time else losses.accuracy


def _with_true_figure(loss: Any, outputs: Any, targets: Any) -> tuple[Any, float]:
    """Thinc's own figure is a squared error, and it takes labels only as a row of integers."""
    batch = unpack(outputs)

    def spelt(truths: Host) -> Host:
        if np.ma.is_masked(truths):
            raise ValueError('Thinc\'s losses leave no targets out; use loss="cross_entropy"')
        is_labels = truths.size == len(truths) and batch.data.shape[-1] > 1
        return truths.ravel().astype(int) if is_labels else truths.astype(np.float32)

    truths = spelt(targets) if batch.data.ndim == 2 else list(map(spelt, targets))
    return loss.get_grad(outputs, truths), losses.cross_entropy(outputs, targets)[1]


def _by_outputs(name: str, outputs: Any, targets: Any) -> tuple[Any, float]:
    """For a last softmax or sigmoid that backprop does not skip."""
    gradient, value = LOSSES[name](outputs, targets)
    were_logits = name == "cross_entropy" and ~losses.are_probabilities(
        as_rows(outputs, targets).guesses
    )

    def through(xp: Any, y: Any, by_logits: Any) -> Any:
        slope = xp.maximum(y * (1 - y) if name == "bernoulli" else y, _LEAST_SLOPE)
        return by_logits / xp.where(were_logits, np.float32(1), slope)

    return elementwise(through, outputs, gradient), value


def _by_logits(loss: Loss, ending: Ending, outputs: Any, targets: Any) -> tuple[Any, float]:
    """For one that it does."""
    gradient, value = loss(outputs, targets)

    def through(xp: Any, y: Any, slope: Any) -> Any:
        if ending.kind == "softmax":
            return y * (slope - (slope * y).sum(axis=-1, keepdims=True))
        return slope * y * (1 if ending.kind == "poisson" else 1 - y)

    return elementwise(through, outputs, gradient), value
