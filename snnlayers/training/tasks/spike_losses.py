"""Losses on what spiking outputs do over time, given a label for each sample."""

from typing import Any

import numpy as np

from ... import checks
from ...layers.shaping.reduce_time import reduce_time
from .losses import accuracy, as_rows, logit_cross_entropy, mean_squared_error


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
        return mean_squared_error(rates, off + (on - off) * as_rows(rates, labels)[2])

    return _on_reduced("mean", compare, spikes, labels)


def first_spike_loss(times: Any, labels: Any, scale: float = 0.5) -> tuple[Any, float]:
    """The cross-entropy of `softmax(-times / scale)`, and its gradient by the times in ms.

    The right neuron should fire first, by a few times `scale`. As the loss would be as happy with
    every neuron silent, `0.003 * time / scale` of that neuron is added.
    """
    _, logits, truths = as_rows(-np.asarray(times) / checks.positive("scale", scale), labels)
    gradient, loss = logit_cross_entropy(logits, truths)
    haste = 0.003 * truths / len(truths)
    return (haste - gradient) / np.float32(scale), loss - float((haste * logits).sum())


def first_spike_accuracy(times: Any, labels: Any) -> float:
    return accuracy(-np.asarray(times), labels)


def count_accuracy(spikes: Any, labels: Any) -> float:
    return accuracy(reduce_time("sum").predict(spikes), labels)


def peak_accuracy(voltages: Any, labels: Any) -> float:
    return accuracy(reduce_time("max").predict(voltages), labels)


def _on_reduced(how: str, loss: Any, outputs: Any, labels: Any) -> tuple[Any, float]:
    reduced, backprop = reduce_time(how).begin_update(outputs)
    if reduced.shape[-1] == 1:
        raise ValueError("a loss on classes needs a neuron for each of at least two; got one")
    gradient, value = loss(reduced, labels)
    return backprop(gradient), value
