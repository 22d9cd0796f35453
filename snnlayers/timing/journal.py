"""Where a compiled step notes its times, and reading them back."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from thinc.api import Model

from ..arrays import Host

OPTIMIZER = -1
"""Its number among the timers."""

_ROOM = 2**16  # stamps in one call
_ENTRY = np.dtype([("tag", "i8"), ("seconds", "i8"), ("ns", "i8"), ("figure", "f4", 2)])
_ONE_AT_A_TIME = threading.Lock()


class Tag(NamedTuple):
    """What is known of a stamp when it is compiled."""

    number: int
    phase: str
    is_end: bool = False
    shape: tuple[int, ...] | None = None
    uses_kernels: bool = False


class Spans(NamedTuple):
    """One timer's calls in one phase. They start at times of `perf_counter`."""

    number: int
    phase: str
    starts: list[float]
    seconds: list[float]
    shape: tuple[int, ...] | None
    uses_kernels: bool
    firing_rate: float | None


class StampedRun(NamedTuple):
    """One call of a compiled step, for those who asked for some of its timers."""

    timers: list[tuple[Any, int | None]]
    """Each `Timed` of theirs, outermost first, and the number of the one that it is within."""
    spans: list[Spans]
    """In the order in which they first ended."""
    n_steps: int
    model: Model
    first_input: Callable[[], Any]


_TAGS: list[Tag] = []


def address_for(tag: Tag) -> Host:
    """What the native clock needs to make an entry."""
    with _ONE_AT_A_TIME:
        if tag not in _TAGS:
            _TAGS.append(tag)
        return np.array([_journal().ctypes.data, _TAGS.index(tag)], np.int64).view(np.uint32)


@contextmanager
def reading() -> Iterator[list[Spans]]:
    """The list is filled when the block ends."""
    found: list[Spans] = []
    with _ONE_AT_A_TIME:
        journal, start = _journal(), perf_counter()
        journal[0] = 0
        yield found
        entries = journal[2:].view(_ENTRY)[: journal[0]]
        if len(entries):
            found += _spans(entries, start)


def _spans(entries: Host, start: float) -> Iterator[Spans]:
    nanoseconds = entries["seconds"] * 10**9 + entries["ns"]
    places: defaultdict[int, list[int]] = defaultdict(list)
    for place, tag in enumerate(entries["tag"].tolist()):
        places[tag].append(place)
    times, figures = (nanoseconds - nanoseconds[0]) / 1e9 + start, entries["figure"][:, 0]
    starts = {_TAGS[tag][:2]: own for tag, own in places.items() if not _TAGS[tag].is_end}
    for tag, ends in places.items():
        number, phase, is_end, shape, uses_kernels = _TAGS[tag]
        if is_end and (first := starts.get((number, phase), [])[: len(ends)]):
            began, rate = times[first], float(figures[ends].sum()) / len(ends)
            seconds = (times[ends] - began).tolist()
            known_rate = None if math.isnan(rate) else rate
            yield Spans(number, phase, began.tolist(), seconds, shape, uses_kernels, known_rate)


@cache
def _journal() -> Host:
    """Compiled steps hold its address, so it lasts as long as the process."""
    journal = np.zeros(2 + _ENTRY.itemsize // 8 * _ROOM, np.int64)
    journal[1] = _ROOM
    return journal
