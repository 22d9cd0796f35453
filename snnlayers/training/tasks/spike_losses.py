"""Losses on what spiking outputs do over time, given a label for each sample."""

from typing import Any

from ... import checks
from .losses import (
    accuracy,
    logit_cross_entropy,
    softmax,
    squared_error,
    surprise,
)
from .rows import TracedOutput, as_rows, elementwise, over_time


def count_loss(spikes: Any, labels: Any) -> tuple[Any, float]:
    """The cross-entropy with each neuron's spike count as its logit, and its gradient."""
    return _on_reduced("sum", logit_cross_entropy, spikes, labels)


def peak_loss(voltages: Any, labels: Any) -> tuple[Any, float]:
    """The cross-entropy with each neuron's highest voltage as its logit, and its gradient."""
    return _on_reduced("max", logit_cross_entropy, voltages, labels)


def rate_loss(spikes: Any, labels: Any, on: float = 0.3, off: float = 0.02) -> tuple[Any, float]:
    """The mean squared error from `on` spikes per step for the right neuron, and else `off`."""
    checks.positive("on - off", on - checks.non_negative("off", off))

    def compare(rates: Any, labels: Any) -> tuple[Any, float]:
        rows = as_rows(rates, labels)
        return squared_error(rows._replace(truths=off + (on - off) * rows.truths))

    return _on_reduced("mean", compare, spikes, labels)


def first_spike_loss(times: Any, labels: Any, scale: float = 0.5) -> tuple[Any, float]:
    """The cross-entropy of `softmax(-times / scale)`, and its gradient by the times in ms.

    The right neuron should fire first, by a few times `scale`. As the loss would be as happy with
    every neuron silent, `0.003 * time / scale` of that neuron is added.
    """
    rows = as_rows(times, labels)
    logits = -rows.guesses / checks.positive("scale", scale)
    chances, haste = softmax(logits), 0.003 * rows.truths
    loss = rows.mean(rows.truths * surprise(chances) - haste * logits)
    return rows.gradient((haste + rows.truths - chances) / scale), loss


def first_spike_accuracy(times: Any, labels: Any) -> float:
    return accuracy(elementwise(lambda xp, times: -times, times), labels)


def count_accuracy(spikes: Any, labels: Any) -> float:
    return accuracy(over_time("sum", spikes, needs_gradient=False)[0], labels)


def peak_accuracy(voltages: Any, labels: Any) -> float:
    return accuracy(over_time("max", voltages, needs_gradient=False)[0], labels)


def _on_reduced(how: str, loss: Any, outputs: Any, labels: Any) -> tuple[Any, float]:
    reduced, backprop = over_time(how, outputs)
    if (reduced.data if isinstance(reduced, TracedOutput) else reduced).shape[-1] == 1:
        raise ValueError("a loss on classes needs a neuron for each of at least two; got one")
    gradient, value = loss(reduced, labels)
    return backprop(gradient), value
