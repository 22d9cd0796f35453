"""Checks of arguments. Each error names the argument, its value and what is allowed."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any, TypeVar

from .machine import memory_limit

Choice = TypeVar("Choice")

_NEVER_TOO_MUCH = 2**20  # bytes


def one_of(name: str, value: Choice, allowed: Collection[Any]) -> Choice:
    if value not in list(allowed):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}; got {value!r}")
    return value


def positive(name: str, value: Any) -> float:
    if not (_is_finite(value) and value > 0):
        raise ValueError(f"{name} must be a finite number above 0; got {value!r}")
    return float(value)


def non_negative(name: str, value: Any) -> float:
    if not (_is_finite(value) and value >= 0):
        raise ValueError(f"{name} must be a finite number of at least 0; got {value!r}")
    return float(value)


def fraction(name: str, value: Any) -> float:
    if not (_is_finite(value) and 0 <= value < 1):
        raise ValueError(f"{name} must be at least 0 and below 1; got {value!r}")
    return float(value)


def count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}; got {value!r}")
    return int(value)


def optional_count(name: str, value: Any) -> int | None:
    return None if value is None else count(name, value)


def pair(name: str, value: Any, least: int = 1) -> tuple[int, int]:
    """A height and a width, from one number or two."""
    sides = (
        [value] * 2
        if isinstance(value, Integral) or not isinstance(value, Collection)
        else list(value)
    )
    if len(sides) != 2:
        raise ValueError(f"{name} must be a whole number or a pair of them; got {value!r}")
    return count(name, sides[0], least), count(name, sides[1], least)


def fits_in_memory(what: str, n_bytes: float, advice: str = "", limit: int | None = None) -> None:
    if n_bytes < _NEVER_TOO_MUCH:  # asking the system takes longer than a small job
        return
    limit = limit or memory_limit()
    if n_bytes > limit:
        unit, name = (1e9, "GB") if limit >= 1e9 else (1e6, "MB")
        sizes = f"{n_bytes / unit:,.1f} {name}, and this process may use {limit / unit:,.1f} {name}"
        raise ValueError(f"{what} would take {sizes}" + (f"; {advice}" if advice else ""))


def _is_finite(value: Any) -> bool:
    return isinstance(value, Real) and math.isfinite(value)
