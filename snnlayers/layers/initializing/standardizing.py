"""Bringing a sensor's channels, of any offsets and units, to one scale."""

from dataclasses import replace
from typing import Any

import numpy as np
from thinc.api import Model

from ... import checks
from ...arrays import Host
from ...bridge.adapter import set_program
from ...bridge.batches.sequences import Batch, unpack
from ...bridge.models.structure import program_of
from ...bridge.thinc_internals import is_initial_input
from ...bridge.values import is_given, start_value

_MOST_OFFSET = 3  # in standard deviations
_MOST_RATIO = 10  # between the channels' standard deviations


def asks_for_scaling(standardize: bool | None) -> dict[str, Any]:
    """The attrs of a layer with this argument."""
    checks.one_of("standardize", standardize, (None, False, True))
    return {"may_standardize": True} if standardize is None else {}


def init_scaling(model: Model, X: Any, sample: Batch) -> None:
    """Start `input_mean` and `input_scale`, if the layer has them or turns out to need them."""
    program = program_of(model)
    rows = sample.valid_rows(sample.data).astype(np.float64)
    readings = rows[rows.any(axis=1)]  # the others may be padding
    if model.attrs.get("may_standardize") and not program.standardize:
        is_ours = is_given(model, "W") or program.spike_time or program.transform is not None
        if X is not None and not is_ours and _are_badly_scaled(readings) and is_initial_input(X):
            set_program(model, replace(program, standardize=True))
    if not program_of(model).standardize:
        return
    mean, spread = readings.mean(axis=0), _spread(readings)
    if X is None or not unpack(X).data.any():
        mean, spread = np.zeros_like(mean), np.ones_like(spread)
    start_value(model, "input_mean", mean)
    # A channel that stood still has only its size to tell its unit by.
    start_value(model, "input_scale", np.where(spread > 0, spread, np.maximum(np.abs(mean), 1)))


def _are_badly_scaled(readings: Host) -> bool:
    """Events are never that: they are mostly 0, or only 0 and 1, or counts that vary a lot."""
    if len(readings) < 2 or np.mean(readings == 0) > 0.5 or np.isin(readings, (0, 1)).all():
        return False
    spread = _spread(readings)
    offsets, spread = np.abs(readings.mean(axis=0))[spread > 0], spread[spread > 0]
    return bool(len(spread)) and bool(
        (offsets > _MOST_OFFSET * spread).any() or spread.max() > _MOST_RATIO * spread.min()
    )


def _spread(readings: Host) -> Host:
    return np.where(np.ptp(readings, axis=0) > 0, readings.std(axis=0), 0)
