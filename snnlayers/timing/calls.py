"""One timed call of a layer, as the log and the display are told of it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from thinc.api import Model
from thinc.types import Padded, Ragged

from ..bridge.batches.sequences import Batch, unpack
from ..bridge.models.structure import links, program_of


class Timer(NamedTuple):
    """A timed layer, by its `id`, within the timed layer that called it."""

    layer: int
    label: str
    parent: "Timer | None"

    @property
    def depth(self) -> int:
        return 0 if self.parent is None else 1 + self.parent.depth


class Output(NamedTuple):
    shape: tuple[int, ...] | None
    firing_rate: float | None


class Call(NamedTuple):
    timer: Timer
    phase: str
    start: float
    seconds: float
    compiled: bool = False
    is_train: bool = True
    describe_output: Callable[[], Output] | None = None
    """It takes a pass over the output, so it is called only now and then."""
    n_steps: int = 1
    """With more than one, `seconds` is their mean."""


def gives_spikes(layer: Model) -> bool:
    """Or their rates."""
    last = (links(layer) or [layer])[-1]
    return getattr(program_of(last), "fires", False)


def describe_output(layer: Model, Y: Any) -> Output:
    if (batch := as_batch(Y)) is None:
        return Output(None, None)
    rows = batch.valid_rows(batch.data) if gives_spikes(layer) else np.empty(0)
    return Output(batch.data.shape, float(rows.mean()) if rows.size else None)


def as_batch(signal: Any) -> Batch | None:
    """None for what is not an array or a batch of sequences, as other layers may pass anything."""
    if isinstance(signal, list):
        is_known = all(hasattr(sample, "ndim") for sample in signal)
    else:
        is_known = isinstance(signal, Padded | Ragged) or getattr(signal, "ndim", 0) > 0
    try:
        return unpack(signal) if is_known else None
    except (TypeError, ValueError, RuntimeError):
        return None
