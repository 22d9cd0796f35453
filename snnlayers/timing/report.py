"""The result of `profile`."""

import json
import threading
from collections import deque
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from os import PathLike
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from .. import checks
from . import tables
from .tally import Tally

OPTIMIZER, COMPILATION, OUTSIDE = "(optimizer)", "(compilation)", "(outside the model)"
GROUPINGS = ("layer", "kind", "phase")
_MOST_EVENTS = 20_000


@dataclass(frozen=True)
class Row:
    """Times are seconds, without compilation. `own` leaves out a layer's children.

    The median and the 95th percentile are of one call's inclusive time. `flops` and `memory_bytes`
    are for one call of a JAX layer, at its largest input.
    """

    name: str
    phase: str
    own: float
    percent: float = 0.0
    running_percent: float = 0.0
    inclusive: float | None = None
    calls: int | None = None
    median: float | None = None
    p95: float | None = None
    flops: float | None = None
    memory_bytes: int | None = None
    note: str = ""


class Report:
    """Print it, or show it in a notebook. Under each grouping, `own` adds up to `wall`."""

    def __init__(self) -> None:
        self._tallies: dict[tuple[str, str], Tally] = {}
        self._events: deque[tuple[Tally, float, float, float, int]] = deque(maxlen=_MOST_EVENTS)
        self._compiling, self._start = 0.0, perf_counter()
        self._end: float | None = None

    @property
    def wall(self) -> float:
        return (self._end or perf_counter()) - self._start

    def rows(self, by: str = "layer") -> list[Row]:
        """The costliest first, `by` "layer" (a row for each of its phases), "kind" or "phase"."""
        checks.one_of("by", by, GROUPINGS)
        groups: dict[tuple[str, str], list[Tally]] = {}
        for tally in self._tallies.values():
            key = {"layer": tally.name, "kind": tally.kind, "phase": tally.phase}[by]
            has_phase = by == "layer" and tally.phase != OPTIMIZER
            groups.setdefault((key, tally.phase if has_phase else ""), []).append(tally)
        rows = [_summarize(*key, tallies, by) for key, tallies in groups.items()]
        rows.append(Row(COMPILATION, "", self._compiling))
        wall, running, ranked = self.wall, 0.0, []
        rows.append(Row(OUTSIDE, "", max(0.0, wall - sum(row.own for row in rows))))
        for row in sorted(rows, key=lambda row: -row.own):
            running += 100 * row.own / wall
            ranked.append(replace(row, percent=100 * row.own / wall, running_percent=running))
        return ranked

    def summary(self, color: bool | None = None) -> str:
        """The three tables. By default they are in colour if stdout is a terminal or a notebook."""
        return tables.as_text(self.wall, self._all_rows(), color)

    def plot(self, by: str = "layer", ax: Any = None) -> Any:
        from .. import plot

        return plot.timings(self, by=by, ax=ax)

    def to_json(self, path: str | PathLike[str] | None = None) -> str:
        rows = {f"by_{by}": list(map(asdict, rows)) for by, rows in self._all_rows().items()}
        return _write({"wall": self.wall} | rows, path)

    def to_chrome_trace(self, path: str | PathLike[str] | None = None) -> str:
        """The latest 20,000 calls, for Perfetto or chrome://tracing."""
        events = [
            {"name": tally.name, "cat": tally.phase, "ph": "X", "pid": 0, "tid": thread}
            | {"ts": 1e6 * (start - self._start), "dur": 1e6 * seconds}
            | {"args": {"compilation_seconds": compiling}}
            for tally, start, seconds, compiling, thread in self._events
        ]
        return _write({"traceEvents": events, "displayTimeUnit": "ms"}, path)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return tables.as_html(self.wall, self._all_rows())

    def _all_rows(self) -> dict[str, list[Row]]:
        return {by: self.rows(by) for by in GROUPINGS}

    # What `profile` fills it through.

    @property
    def is_closed(self) -> bool:
        return self._end is not None

    def close(self) -> None:
        self._end = perf_counter()

    def tally(self, name: str, kind: str, phase: str) -> Tally:
        if (name, phase) not in self._tallies:
            self._tallies[name, phase] = Tally(name, kind, phase)
        return self._tallies[name, phase]

    def add_event(self, tally: Tally, start: float, seconds: float, compiling: float) -> None:
        self._compiling += compiling
        self._events.append((tally, start, seconds, compiling, threading.get_ident()))


def _summarize(name: str, phase: str, tallies: Iterable[Tally], by: str) -> Row:
    tallies = [tally for tally in tallies if tally.calls]
    row = Row(name, phase, sum(t.own for t in tallies), calls=sum(t.calls for t in tallies))
    if not tallies:
        return row
    times = np.concatenate([tally.samples for tally in tallies])
    weights = np.concatenate([np.full(len(t.samples), t.calls / len(t.samples)) for t in tallies])
    median, p95 = np.percentile(times, [50, 95], method="inverted_cdf", weights=weights).tolist()
    row = replace(row, median=median, p95=p95)
    if by != "layer":  # a group's layers may hold each other, so their inclusive times do not add
        return row
    cost = tallies[0].cost if phase != "init" else None
    return replace(row, inclusive=tallies[0].inclusive, **(cost._asdict() if cost else {}))


def _write(data: Any, path: str | PathLike[str] | None) -> str:
    text = json.dumps(data)
    if path is not None:
        Path(path).write_text(text, encoding="utf-8")
    return text
