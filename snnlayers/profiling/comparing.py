"""Setting two profiles side by side."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import TypeAlias

import numpy as np

from .. import checks
from ..display.blocks import Block, Cell, Column, Painted, Table
from ..display.printable import Printable
from ..display.streams import GREEN, RED
from ..display.text import format_seconds
from .ledger import LEAST_CALLS, Row
from .report import Report
from .tables import phase_cell

Source: TypeAlias = Report | str | PathLike[str]

_LEAST_SECONDS = 15e-6  # a smaller change may come from where an array happens to lie
_DRIFT_MARGIN = 2  # a slower machine slows some layers down more than others
_COLUMNS = (
    Column("layer", is_left=True),
    Column("phase", is_left=True),
    *map(Column, ("before", "after", "change", "noise")),
    Column("", is_left=True),
)


class Slowdown(AssertionError):
    """A layer has become slower by more than the tolerance and the noise."""


@dataclass(frozen=True)
class Change:
    """One layer in one phase. Times are a call's steady own seconds, and None where unknown.

    `change` and `noise` are shares of the time before. `verdict` is "slower", "faster", "" for
    neither, or why it cannot be told: "new", "gone" or "too few calls". The optimizer gets none.
    """

    name: str
    phase: str
    before: float | None
    after: float | None
    change: float | None
    noise: float | None
    verdict: str


@dataclass(frozen=True, repr=False)
class Comparison(Printable):
    rows: list[Change]
    tolerance: float
    notes: list[str]

    @property
    def slower(self) -> list[Change]:
        return [row for row in self.rows if row.verdict == "slower"]

    def check(self) -> None:
        """Raise `Slowdown` if any layer is slower, and ValueError if none could be compared."""
        if all(row.change is None for row in self.rows if row.phase):
            raise ValueError(
                "the reports have no layer to compare: it needs the same name in both, and at "
                f"least {LEAST_CALLS} calls with one batch size in each"
            )
        if self.slower:
            found = [f"{row.name!r} {row.phase} by {row.change:.0%}" for row in self.slower]
            raise Slowdown(f"slower beyond {self.tolerance:.0%} and the noise: {', '.join(found)}")

    def __repr__(self) -> str:
        return self._text(color=None)

    def _blocks(self) -> list[Block]:
        rule = f"A layer is marked if it changed by more than {self.tolerance:.0%} plus its noise."
        return [Table(_COLUMNS, list(map(_cells, self.rows))), " ".join([rule, *self.notes])]


def compare(
    before: Source | Sequence[Source],
    after: Source | Sequence[Source],
    *,
    tolerance: float = 0.1,
    drift: float = 0.6,
) -> Comparison:
    """How each layer's time changed between two profiles, or the files that they were saved in.

    >>> changes = compare("baseline.json", report)
    >>> print(changes)
    >>> changes.check()  # in a test

    Either side may be a list of runs, of which each layer's fastest counts.

    Args:
        tolerance: The share by which a layer may change, beyond the noise, and not be marked.
        drift: A shared machine can be slower for a whole run. So twice the change that the other
            layers have too counts as noise, up to this share. On a quiet machine, give 0.
    """
    tolerance, drift = (
        checks.non_negative("tolerance", tolerance),
        checks.non_negative("drift", drift),
    )
    old, new = _fastest("before", before), _fastest("after", after)
    pairs = {key: (old.get(key), new.get(key)) for key in new | old}
    ratios = {key: ratio for key, pair in pairs.items() if (ratio := _ratio(*pair))}

    def pace_beside(name: str | None) -> float:
        others = [ratio for (other, _), ratio in ratios.items() if other != name]
        return float(np.median(others or 1))

    changes = [
        _change(*key, *pair, pace_beside(key[0]), tolerance, drift) for key, pair in pairs.items()
    ]
    sizes = {(a.batch_size, b.batch_size) for a, b in pairs.values() if a and b}
    notes = [f"The batch size was {a}, and is {b}." for a, b in sizes if a and b and a != b]
    if (
        tolerance < abs(shared := pace_beside(None) - 1) <= drift
        and len({name for name, _ in ratios}) > 2
    ):
        notes.append(
            f"Most layers changed alike, by {shared:+.0%}, as when the machine's pace does."
        )
    return Comparison(changes, tolerance, notes)


def _fastest(name: str, runs: Source | Sequence[Source]) -> dict[tuple[str, str], Row]:
    rows: dict[tuple[str, str], Row] = {}
    for run in runs if isinstance(runs, list | tuple) else [runs]:
        report = Report.load(run) if isinstance(run, str | PathLike) else run
        if not isinstance(report, Report):
            raise TypeError(f"{name} must be a report of `profile`, or its file; got {report!r}")
        for row in report.rows():
            if row.calls and row.phase != "init":
                both = rows.get((row.name, row.phase), row), row
                rows[row.name, row.phase] = min(both, key=lambda one: one.steady or math.inf)
    return rows


def _ratio(old: Row | None, new: Row | None) -> float | None:
    """None unless it says something of the machine's pace."""
    if old and new and old.steady and new.steady and old.steady > _LEAST_SECONDS:
        return new.steady / old.steady
    return None


def _change(
    name: str,
    phase: str,
    old: Row | None,
    new: Row | None,
    pace: float,
    tolerance: float,
    drift: float,
) -> Change:
    before, after = (row.steady if row else None for row in (old, new))
    if old is None or new is None or not before or not after:
        verdict = "new" if old is None else "gone" if new is None else "too few calls"
        return Change(name, phase, before, after, None, None, verdict)
    change = after / before - 1
    shared = (
        min(drift, _DRIFT_MARGIN * (pace - 1))
        if change > 0
        else min(drift / (1 + drift), _DRIFT_MARGIN * (1 - pace))
    )
    noise = math.hypot(old.noise or 0, new.noise or 0) + max(0.0, shared)
    noise = max(noise, _LEAST_SECONDS / before - tolerance)
    is_marked = phase and abs(change) > tolerance + noise
    verdict = "" if not is_marked else "slower" if change > 0 else "faster"
    return Change(name, phase, before, after, change, noise, verdict)


def _cells(row: Change) -> list[Cell]:
    color = {"slower": RED, "faster": GREEN}.get(row.verdict)
    shares = ["", ""] if row.change is None else [f"{row.change:+.0%}", f"±{row.noise:.0%}"]
    times = format_seconds(row.before), format_seconds(row.after)
    return [
        row.name,
        phase_cell(row.phase),
        *times,
        Painted(shares[0], color),
        shares[1],
        Painted(row.verdict, color),
    ]
