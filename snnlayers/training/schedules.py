"""Learning-rate schedules: from the share of training that is done to a factor on the rate."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from thinc.api import Model

from .. import checks
from ..arrays import Host
from .rates import by_param_names

Schedule: TypeAlias = Callable[[float], float]
Factors: TypeAlias = Mapping[str, float]
"""One step's factors on the rate, by the names of parameters."""

DEFAULT = "default"
_WARM_UP = 0.15


def cosine(done: float) -> float:
    return (1 + math.cos(math.pi * done)) / 2


def one_cycle(done: float) -> float:
    """Up from a twenty-fifth of the rate, then down a cosine."""
    if done < _WARM_UP:
        return 0.04 + 0.96 * done / _WARM_UP
    return cosine((done - _WARM_UP) / (1 - _WARM_UP))


SCHEDULES: dict[str | None, Schedule] = {
    None: lambda done: 1.0,
    "constant": lambda done: 1.0,
    "cosine": cosine,
    "one_cycle": one_cycle,
}


def as_schedules(schedule: Any, model: Model) -> dict[str, Schedule]:
    """By the names of parameters, with a `DEFAULT` for all the others."""
    given = dict(schedule) if isinstance(schedule, Mapping) else {DEFAULT: schedule}
    default = {DEFAULT: given.pop(DEFAULT, None)}
    named = default | by_param_names("a schedule's name", given, model)
    return {name: _as_schedule(one) for name, one in named.items()}


def factor_table(names: list[str], factors: Sequence[Factors]) -> Host:
    """A row for each step, and a column for each of the `names`."""
    kinds = list(factors[0])
    table = np.array([list(step.values()) for step in factors])
    return table[:, [kinds.index(name if name in kinds else DEFAULT) for name in names]]


def _as_schedule(schedule: str | Schedule | None) -> Schedule:
    return (
        schedule
        if callable(schedule)
        else SCHEDULES[checks.one_of("schedule", schedule, SCHEDULES)]
    )
