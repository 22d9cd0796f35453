"""Where the values of synapses start."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
from thinc.api import Model, NumpyOps

from ...arrays import Host, as_numbers
from ...bridge.adapter import read_input
from ...bridge.batches.sequences import Batch, unpack
from ...bridge.memory import check_size
from ...bridge.models.structure import program_of
from ...bridge.values import get_value, is_given, set_value, shape_of, start_value
from ...core.quantities import Delay
from .standardizing import init_scaling

Initializer: TypeAlias = Callable[..., Any] | None

_MOST_SAMPLES = 64
_ASSUMED_ACTIVITY = 0.05
_BALANCE = 0.8
_LEAN = 1.0


def read_sample(model: Model, X: Any, assumed_rank: int = 3) -> Batch:
    """Set `nI`, and return input to scale weights by: some of `X` or, if blank, a stand-in."""
    if X is not None:
        batch = read_input(model, X)
        model.set_dim("nI", batch.data.shape[-1])
        assumed_rank = batch.data.ndim
        batch = batch.some(_MOST_SAMPLES)
        if not np.isfinite(batch.data).all():
            raise ValueError(f"{model.name}: the sample X must be finite; it holds NaN or infinity")
        if batch.data.any():
            return batch
    if not model.has_dim("nI"):
        raise ValueError(f"{model.name} needs nI, or a sample X to infer it from")
    width = model.get_dim("nI")
    if assumed_rank == 2:
        return unpack(np.random.random((_MOST_SAMPLES, width)).astype(np.float32))
    # Spikes from other neurons come in bursts, which drive a neuron harder than even ones do.
    step = min(program_of(model).dt, 1)
    shape = max(1, round(16 * step)), 5, width
    bursts = np.random.gamma(1.5, 1 / 1.5, shape).repeat(min(round(20 / step), 1000), axis=1)
    return unpack(np.random.random(bursts.shape) < _ASSUMED_ACTIVITY * step * bursts)


def infer_outputs(model: Model, Y: Any) -> None:
    """Set `nO` from labels or targets, unless it is known."""
    if model.has_dim("nO"):
        return
    if Y is None:
        raise ValueError(f"{model.name} needs nO, or a sample Y to infer it from")
    is_flat = isinstance(Y, list | tuple) and np.ndim(Y[0]) == 0
    targets = as_numbers(Y, "Y") if is_flat else unpack(Y).data
    if targets.ndim > 1:
        model.set_dim("nO", targets.shape[-1])
    else:  # whole numbers are labels, and others are one value to predict
        are_labels = ((targets >= 0) & (targets % 1 == 0)).all()
        model.set_dim("nO", int(targets.max()) + 1 if are_labels else 1)


@contextmanager
def drawn_by(model: Model, initializers: Mapping[str, Initializer]) -> Iterator[None]:
    """Within the block, weights from Thinc's kind of initializer count as given."""
    names = [name for name, draw in initializers.items() if draw and not is_given(model, name)]
    try:
        for name in names:
            check_size(model)
            shape = shape_of(model, program_of(model).quantities[name])
            set_value(model, name, initializers[name](NumpyOps(), shape))  # type: ignore[misc]
        yield
    finally:
        for name in names:
            model.attrs.get("given", {}).pop(name, None)


def checked_initializer(name: str, initializer: Any) -> Initializer:
    if initializer is not None and not callable(initializer):
        raise TypeError(
            f"{name} must be a function of (ops, shape), such as Thinc's glorot_uniform_init. "
            "To start from an array, use set_value"
        )
    return initializer


def init_synapses(model: Model, X: Any, sample: Batch, drive: float) -> Host:
    """Draw delays, and weights that turn `sample` into currents with an RMS of `drive`.

    `sample` is what `read_sample` made of `X`. Returns those currents, delays aside, with a row
    for each step.
    """
    check_size(model)
    init_scaling(model, X, sample)
    rows = sample.valid_rows(sample.data).astype(np.float32)
    rows = program_of(model).prepared(model.attrs["fixed"], rows)
    rows = rows[rows.any(axis=1)][:: max(1, len(rows) // 4096)] if len(rows) > 8192 else rows
    shape = model.get_dim("nO"), model.get_dim("nI")
    mask = np.ones(shape)
    if program_of(model).masked:
        start_value(model, "mask", model.attrs["fixed"]["mask"])
        mask = model.attrs["fixed"]["mask"]
    weight = np.random.standard_normal(shape) * mask
    # Spikes are never negative, so their mean would drive some neurons always and others never.
    means = mask * rows.mean(axis=0, dtype=np.float64)
    steady = (weight * means).sum(axis=1) / np.maximum((means**2).sum(axis=1), 1e-30)
    if program_of(model).spike_time:  # there a silent neuron has no gradient, so all lean up
        weight += (_LEAN / np.sqrt(np.maximum((means**2).sum(axis=1), 1e-30)))[:, None] * means
    # The mean of signed values may be mere noise, whose direction the weights must not lose.
    offset, spread = (means**2).sum(axis=1), rows.var(axis=0).mean() * (rows < 0).any()
    weight -= _BALANCE * (steady * offset / np.maximum(offset + spread, 1e-30))[:, None] * means
    currents = rows @ weight.T
    gain = drive / (np.sqrt(np.mean(currents**2)) or 1.0)
    for name, value in program_of(model).synapses.start_weights(weight * gain).items():
        start_value(model, name, value)
    start_value(model, "b", 0)
    for name, kind in program_of(model).quantities.items():
        if isinstance(kind, Delay):
            sizes: Any = shape_of(model, kind)
            start_value(model, name, np.random.uniform(kind.low, kind.high, sizes))
    has_given_matrix = is_given(model, "W") and get_value(model, "W").shape == shape
    driven = rows @ get_value(model, "W").T if has_given_matrix else currents * gain
    return driven + get_value(model, "b")
