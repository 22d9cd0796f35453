"""Learning-rate schedules: from the share of training that is done to a factor on the rate."""

import math
from collections.abc import Callable
from typing import TypeAlias

from .. import checks

Schedule: TypeAlias = Callable[[float], float]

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
    "cosine": cosine,
    "one_cycle": one_cycle,
}


def as_schedule(schedule: str | Schedule | None) -> Schedule:
    return (
        schedule
        if callable(schedule)
        else SCHEDULES[checks.one_of("schedule", schedule, SCHEDULES)]
    )
