"""Thinc's schedules are generators. Here they can be rewound, and looked into."""

import zlib
from collections.abc import Iterator
from itertools import islice
from typing import Any

_FORESIGHT = 50_000  # steps


class Replay:
    """Stands in for a schedule that has just given `current`, and remembers all that it gives."""

    def __init__(self, schedule: Iterator[float], current: float) -> None:
        self.schedule, self.values, self.position = schedule, [current], 0
        self.name = getattr(schedule, "__name__", type(schedule).__name__)
        self.is_foreseeable = _is_foreseeable(schedule)
        if self.is_foreseeable:
            self.values += islice(schedule, _FORESIGHT)
        self.peak = max(self.values)
        """The highest value that is known so far."""
        self._checksum = zlib.crc32(repr([float(value) for value in self.values]).encode())

    def __iter__(self) -> "Replay":
        return self

    def __next__(self) -> float:
        return self.seek(self.position + 1)

    def seek(self, position: int) -> float:
        """Go to a step. A schedule that has ended stays at its last value, as in Thinc."""
        for value in islice(self.schedule, max(0, position + 1 - len(self.values))):
            self.values.append(value)
            self.peak = max(self.peak, value)
        self.position = position
        return self.values[min(position, len(self.values) - 1)]

    def next_values(self, count: int) -> list[float]:
        """What it will give, without going on."""
        position = self.position
        values = [next(self) for _ in range(count)]
        self.position = position
        return values

    def describe(self) -> str:
        return f"{self.name} from {self.values[0]:g}, checksum {self._checksum:08x}"


def replayable(optimizer: Any) -> dict[str, Replay]:
    """The optimizer's schedules, which are replaced by replays the first time."""
    schedules = getattr(optimizer, "schedules", {})
    for name, schedule in schedules.items():
        if not isinstance(schedule, Replay):
            schedules[name] = Replay(schedule, getattr(optimizer, name))
    return schedules


def _is_foreseeable(schedule: Any) -> bool:
    """A list, or one of Thinc's own. A user's generator may depend on how training goes."""
    frame = getattr(schedule, "gi_frame", None)
    if frame is None:
        return isinstance(schedule, list | type(iter([])))
    is_thincs = frame.f_globals["__name__"] == "thinc.schedules"
    return is_thincs and _is_foreseeable(frame.f_locals.get("schedule", []))
