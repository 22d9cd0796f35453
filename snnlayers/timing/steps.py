"""Gathering timed calls into steps, and the table of a typical one.

A loop of the user's does not say where its steps begin. One begins with the first forward call
after a backward one or, where there are none, when a layer is called again.
"""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean, median

from ..display.blocks import Bar, Block, Cell, Column, Painted, Table, indented
from ..display.streams import BLUE, GREEN, GREY
from ..display.text import format_seconds, format_shape, format_share, plural
from .calls import Call, Timer
from .compilations import COUNT

_LATEST_TIMES, _LATEST_RATES = 500, 3
_MOST_WEIGHT = 50  # of the mean of many steps, among those times
_SECONDS_BETWEEN_LOOKS = 0.1
_MOST_LOOPS = 4

_COLUMNS = (
    Column("layer", is_left=True),
    Column("output", is_left=True, spare=1),
    Column("forward", color=GREEN, least_width=7),
    Column("backward", color=BLUE),
    Column("share of the step", is_left=True),
    Column("firing"),
)


@dataclass
class _Step:
    loop: "Loop"
    start: float
    n_steps: int
    compilations: int
    seconds: dict[tuple[Timer, str], float] = field(default_factory=dict)
    went_back: bool = False
    compiled: bool = False


class Loop:
    """The latest figures of the steps that begin with one layer."""

    def __init__(self, is_train: bool) -> None:
        self.is_train, self.goes_back = is_train, False
        self.n_steps = self.n_measured = 0
        latest = partial(deque[float], maxlen=_LATEST_TIMES)
        self._times: defaultdict[tuple[Timer, str], deque[float]] = defaultdict(latest)
        self._rest = latest()
        self._shapes: dict[Timer, tuple[int, ...] | None] = {}
        self._rates: defaultdict[Timer, deque] = defaultdict(partial(deque, maxlen=_LATEST_RATES))
        self._next_looks: dict[Timer, float] = {}

    def look_at_output(self, call: Call) -> None:
        is_due = call.n_steps > 1 or call.start >= self._next_looks.get(call.timer, 0)
        if call.describe_output and is_due:
            self._next_looks[call.timer] = call.start + _SECONDS_BETWEEN_LOOKS
            shape, rate = call.describe_output()
            # The last batch of an epoch is often short.
            self._shapes[call.timer] = max(shape or (), self._shapes.get(call.timer) or ()) or None
            if rate is not None:
                self._rates[call.timer].append(rate)

    def add(self, step: _Step, end: float | None) -> None:
        """A step that compiled counts only until there is one that did not."""
        self.n_steps += step.n_steps
        if step.compiled and self.n_measured:
            return
        if not self.n_measured:
            self._times.clear()
        self.n_measured += 0 if step.compiled else step.n_steps
        timed, weight = 0.0, min(step.n_steps, _MOST_WEIGHT)
        for key, seconds in step.seconds.items():
            self._times[key].extend([seconds] * weight)
            timed += seconds if key[0].parent is None else 0
        if end is not None and not step.compiled and step.compilations == COUNT.compilations:
            self._rest.extend([max(0.0, (end - step.start) / step.n_steps - timed)] * weight)

    def blocks(self) -> list[Block]:
        most = max(map(len, self._times.values()))
        times = {key: median(own) for key, own in self._times.items() if 4 * len(own) >= most}
        rest = median(self._rest) if self._rest else None
        outermost = sum(seconds for (timer, _), seconds in times.items() if timer.parent is None)
        whole = outermost + (rest or 0) or 1.0

        rows: list[list[Cell]] = []
        for timer in _as_tree(list(dict.fromkeys(timer for timer, _ in times)), None):
            forward, backward = times.get((timer, "FORWARD")), times.get((timer, "BACKWARD"))
            rates = self._rates[timer]
            rows.append(
                [
                    indented(timer.label, timer.depth),
                    format_shape(self._shapes.get(timer)),
                    format_seconds(forward),
                    format_seconds(backward),
                    Bar([((forward or 0) / whole, GREEN), ((backward or 0) / whole, BLUE)]),
                    format_share(fmean(rates) if rates else None),
                ]
            )
        if rest is not None:
            bar = Bar([(rest / whole, GREY)])
            rows.append(["(the rest)", "", Painted(format_seconds(rest), GREY), "", bar, ""])
        return [self._title(whole), Table(_COLUMNS, rows)]

    def _title(self, whole: float) -> str:
        kind = "training step" if self.is_train else "prediction"
        subject = f"A {kind} takes" if self._rest else f"In a {kind}, the timed layers take"
        basis = f"the median, after {plural(self.n_steps, kind.split()[-1])}"
        return (
            f"{subject} {format_seconds(whole)} ({basis if self.n_measured else 'with compiling'})"
        )


def _as_tree(timers: list[Timer], parent: Timer | None) -> Iterator[Timer]:
    for timer in timers:
        if timer.parent == parent:
            yield timer
            yield from _as_tree(timers, timer)


class Steps:
    """Training and prediction are kept apart, and so are models that begin with other layers."""

    def __init__(self) -> None:
        self._loops: dict[tuple[Timer, bool], Loop] = {}
        self._open: dict[bool, _Step] = {}

    def add(self, call: Call) -> None:
        key, step = (call.timer, call.phase), self._open.get(call.is_train)
        if call.is_train and False in self._open:  # training is no part of a prediction
            self._end(False, None)
        if call.phase == "FORWARD" and (
            step is None or step.went_back or (key in step.seconds and not step.loop.goes_back)
        ):
            step = self._begin(call)
        if step is None:
            return
        step.seconds[key] = step.seconds.get(key, 0.0) + call.seconds
        step.compiled |= call.compiled
        if call.phase == "BACKWARD":
            step.went_back = step.loop.goes_back = True
        step.loop.look_at_output(call)

    def end_steps(self, now: float | None) -> None:
        """Without the time, the rest of the last step is unknown."""
        for is_train in list(self._open):
            self._end(is_train, now)

    def loops_to_show(self, least_steps: int) -> list[Loop]:
        """Where there is training, the predictions that check on it are left out."""
        loops = [
            loop
            for loop in self._loops.values()
            if (loop.n_measured >= least_steps and loop.n_steps)
        ]
        return [loop for loop in loops if loop.is_train] or loops

    def _begin(self, call: Call) -> _Step:
        self._end(call.is_train, call.start)
        key = call.timer, call.is_train
        if key not in self._loops:
            self._loops[key] = Loop(call.is_train)
            if len(self._loops) > _MOST_LOOPS:
                del self._loops[min(list(self._loops)[:-1], key=lambda k: self._loops[k].n_steps)]
        step = _Step(self._loops[key], call.start, call.n_steps, COUNT.compilations)
        self._open[call.is_train] = step
        return step

    def _end(self, is_train: bool, now: float | None) -> None:
        if step := self._open.pop(is_train, None):
            step.loop.add(step, now)
