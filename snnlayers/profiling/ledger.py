"""What a `profile` block gathers, and the rows that it adds up to."""

import threading
from collections import Counter, deque
from dataclasses import dataclass, replace
from time import perf_counter
from typing import NamedTuple

import numpy as np

from .tally import Sample, Tally

OPTIMIZER, COMPILATION, OUTSIDE = "(optimizer)", "(compilation)", "(outside the model)"
GROUPINGS = ("layer", "kind", "phase")
_MOST_EVENTS = 20_000
LEAST_CALLS = 10
"""For a time that can be compared with another run's."""
_N_STRETCHES, _STEADY_PERCENTILE = 5, 10


@dataclass(frozen=True)
class Row:
    """Times are seconds, without compilation. `own` leaves out a layer's children.

    The median and the 95th percentile are of one call's inclusive time. `steady` is the own time of
    a call that nothing disturbed, and `noise` the share by which that moved within the run.

    `backend` is what ran the layer. `activity` is the share of its input that is not zero.
    `events_per_second` counts the synapses that such input reaches, for each second of its forward
    passes. `flops` and `memory_bytes` are for one call at its largest input.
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
    backend: str | None = None
    activity: float | None = None
    events_per_second: float | None = None
    steady: float | None = None
    noise: float | None = None
    batch_size: int | None = None


class Event(NamedTuple):
    tally: Tally
    start: float
    seconds: float
    compiling: float
    thread: int


class Ledger:
    def __init__(self) -> None:
        self.tallies: dict[tuple[str, str], Tally] = {}
        self.events: deque[Event] = deque(maxlen=_MOST_EVENTS)
        self.notes: list[str] = []
        self.compiling, self.start = 0.0, perf_counter()
        self._end: float | None = None

    @property
    def wall(self) -> float:
        return (self._end or perf_counter()) - self.start

    @property
    def is_closed(self) -> bool:
        return self._end is not None

    def close(self) -> None:
        self._end = perf_counter()

    def tally(self, name: str, kind: str, phase: str, is_folded: bool = False) -> Tally:
        if (name, phase) not in self.tallies:
            self.tallies[name, phase] = Tally(name, kind, phase, is_folded)
        return self.tallies[name, phase]

    def add_event(self, tally: Tally, start: float, seconds: float, compiling: float = 0.0) -> None:
        self.events.append(Event(tally, start, seconds, compiling, threading.get_ident()))

    def rows(self, by: str) -> list[Row]:
        groups: dict[tuple[str, str], list[Tally]] = {}
        for tally in self.tallies.values():
            key = {"layer": tally.name, "kind": tally.kind, "phase": tally.phase}[by]
            has_phase = by == "layer" and tally.phase != OPTIMIZER
            if tally.calls and not tally.is_folded:
                groups.setdefault((key, tally.phase if has_phase else ""), []).append(tally)
        rows = [_summarize(*key, tallies, by) for key, tallies in groups.items()]
        rows.append(Row(COMPILATION, "", self.compiling))
        wall, running, ranked = self.wall, 0.0, []
        rows.append(Row(OUTSIDE, "", max(0.0, wall - sum(row.own for row in rows))))
        for row in sorted(rows, key=lambda row: -row.own):
            running += 100 * row.own / wall
            ranked.append(replace(row, percent=100 * row.own / wall, running_percent=running))
        return ranked


def _summarize(name: str, phase: str, tallies: list[Tally], by: str) -> Row:
    row = Row(name, phase, sum(t.own for t in tallies), calls=sum(t.calls for t in tallies))
    times = [sample.inclusive for tally in tallies for sample in tally.samples]
    weights = np.concatenate([np.full(len(t.samples), t.calls / len(t.samples)) for t in tallies])
    median, p95 = np.percentile(times, [50, 95], method="inverted_cdf", weights=weights).tolist()
    row = replace(row, median=median, p95=p95)
    if by != "layer":  # a group's layers may hold each other, so their inclusive times do not add
        return row
    (tally,) = tallies
    return replace(
        _with_steady_time(row, tally.samples), inclusive=tally.inclusive, **tally.findings
    )


def _with_steady_time(row: Row, samples: list[Sample]) -> Row:
    """Other work on the machine only adds time, so a low percentile is steadier than the median.

    Only the commonest kind of call counts, or short batches and predictions would decide it.
    """
    counts = Counter(sample.case for sample in samples)
    case = max(counts, key=lambda case: (case[0] and counts[case] >= LEAST_CALLS, counts[case]))
    times = np.array([sample.own for sample in sorted(samples) if sample.case == case])
    if len(times) < LEAST_CALLS:
        return row
    steady = float(np.percentile(times, _STEADY_PERCENTILE))
    stretches = [
        np.percentile(part, _STEADY_PERCENTILE) for part in np.array_split(times, _N_STRETCHES)
    ]
    noise = float(np.median(np.abs(np.array(stretches) - steady))) / steady if steady > 0 else 0.0
    return replace(row, steady=steady, noise=noise, batch_size=case[1] or None)
