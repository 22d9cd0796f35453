"""Bringing a sensor's channels, of any offsets and units, to one scale."""

from dataclasses import replace
from typing import Any

import numpy as np
from thinc.api import Model

from ... import checks
from ...arrays import Host
from ...bridge.adapter import set_program
from ...bridge.batches.sequences import Batch, unpack
from ...bridge.models.structure import links, program_of
from ...bridge.thinc_internals import being_initialized, is_initial_input
from ...bridge.values import is_given, start_value
from ...programs.encoders import PadProgram
from ...programs.ensembles import STANDARDIZATION

_MOST_OFFSET = 3  # in standard deviations
_MOST_RATIO = 10  # between the channels' standard deviations


def asks_for_scaling(standardize: bool | None) -> dict[str, Any]:
    """The attrs of a layer with this argument."""
    checks.one_of("standardize", standardize, (None, False, True))
    return {"may_standardize": standardize is None}


def init_scaling(model: Model, X: Any, sample: Batch) -> None:
    """Start `input_mean` and `input_scale`, if the layer has them or turns out to need them."""
    program, fixed = program_of(model), model.attrs["fixed"]
    if is_given(model, "W") and STANDARDIZATION.keys() <= fixed.keys():
        return  # those weights go with this scaling
    rows = sample.valid_rows(sample.data)
    readings = rows[rows.any(axis=1)]  # the others may be padding
    is_real = X is not None and bool(unpack(X).data.any())
    if model.attrs.get("may_standardize") and not is_given(model, "W"):
        suits = is_real and not program.spike_time and _are_badly_scaled(readings)
        program = replace(program, standardize=suits and _gets_the_models_input(model, X))
        set_program(model, program)
    if not program.standardize:
        model.attrs["fixed"] = {k: v for k, v in fixed.items() if k not in STANDARDIZATION}
        return
    mean, spread = readings.mean(axis=0, dtype=float), _spread(readings)
    # A channel that stood still has only its size to tell its unit by.
    scale = np.where(spread > 0, spread, np.maximum(np.abs(mean), 1))
    start_value(model, "input_mean", mean if is_real else 0)
    start_value(model, "input_scale", scale if is_real else 1)


def _gets_the_models_input(layer: Model, X: Any) -> bool:
    """That of a later layer changes with training."""
    row = links(being_initialized() or layer)
    first = next((one for one in row if not isinstance(program_of(one), PadProgram)), layer)
    return first.id == layer.id or is_initial_input(X)


def _are_badly_scaled(readings: Host) -> bool:
    """Events are never that: they are mostly 0, or only 0 and 1, or counts that vary a lot."""
    if len(readings) < 2 or np.mean(readings == 0) > 0.5 or np.isin(readings, (0, 1)).all():
        return False
    spread = _spread(readings)
    offsets, spread = np.abs(readings.mean(axis=0, dtype=float))[spread > 0], spread[spread > 0]
    return bool(len(spread)) and bool(
        (offsets > _MOST_OFFSET * spread).any() or spread.max() > _MOST_RATIO * spread.min()
    )


def _spread(readings: Host) -> Host:
    return np.where((readings != readings[:1]).any(axis=0), readings.std(axis=0, dtype=float), 0)
