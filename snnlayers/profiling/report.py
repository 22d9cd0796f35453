"""The result of `profile`."""

import json
from dataclasses import asdict, dataclass, fields
from os import PathLike
from pathlib import Path
from typing import Any, get_type_hints

from .. import checks
from ..display.blocks import Block
from ..display.printable import Printable
from .ledger import GROUPINGS, Ledger, Row
from .tables import report_blocks


@dataclass
class _Saved:
    wall: float
    notes: list[str]
    groups: dict[str, list[Row]]

    def rows(self, by: str) -> list[Row]:
        return list(self.groups[by])


class Report(Printable):
    """What `profile` gives. Print it, or show it in a notebook; `save`, `load` and `compare` it.

    Under each grouping, `own` adds up to `wall`.
    """

    def __init__(self, source: Ledger | _Saved) -> None:
        self._source = source

    @property
    def wall(self) -> float:
        return self._source.wall

    def rows(self, by: str = "layer") -> list[Row]:
        """The costliest first, `by` "layer" (a row for each of its phases), "kind" or "phase"."""
        return self._source.rows(checks.one_of("by", by, GROUPINGS))

    def summary(self, color: bool | None = None) -> str:
        """The tables. By default they are in colour if stdout is a terminal or a notebook."""
        return self._text(color)

    def plot(self, by: str = "layer", ax: Any = None) -> Any:
        from .. import plot

        return plot.timings(self, by=by, ax=ax)

    def to_json(self, path: str | PathLike[str] | None = None) -> str:
        rows = {f"by_{by}": list(map(asdict, self.rows(by))) for by in GROUPINGS}
        return _write({"wall": self.wall, "notes": self._source.notes} | rows, path)

    def save(self, path: str | PathLike[str]) -> None:
        """As JSON, with all but the single calls."""
        self.to_json(path)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Report":
        try:
            data = json.loads(Path(path).read_bytes())
            groups = {by: list(map(_read_row, data[f"by_{by}"])) for by in GROUPINGS}
            return cls(_Saved(float(data["wall"]), list(map(str, data.get("notes", ()))), groups))
        except (ValueError, TypeError, KeyError) as error:
            raise ValueError(f"{path} is not a report that `save` or `to_json` wrote") from error

    def to_chrome_trace(self, path: str | PathLike[str] | None = None) -> str:
        """The latest 20,000 calls, for Perfetto or chrome://tracing."""
        if not isinstance(ledger := self._source, Ledger):
            raise ValueError(
                "a loaded report has no single calls; trace the one that `profile` gave"
            )
        threads: dict[int, int] = {}  # viewers take only 32 bits
        events = [
            {"name": tally.name, "cat": tally.phase, "ph": "X", "pid": 0}
            | {"tid": threads.setdefault(thread, len(threads))}
            | {"ts": 1e6 * (start - ledger.start), "dur": 1e6 * seconds}
            | {"args": {"compilation_seconds": compiling}}
            for tally, start, seconds, compiling, thread in ledger.events
        ]
        return _write({"traceEvents": events, "displayTimeUnit": "ms"}, path)

    def __repr__(self) -> str:
        return self.summary()

    def _blocks(self) -> list[Block]:
        return report_blocks(self.wall, {by: self.rows(by) for by in GROUPINGS}, self._source.notes)


def _read_row(entry: dict[str, Any]) -> Row:
    row = Row(**{field.name: entry[field.name] for field in fields(Row) if field.name in entry})
    for name, kind in get_type_hints(Row).items():
        if not isinstance(getattr(row, name), kind | int if isinstance(0.0, kind) else kind):
            raise TypeError(f"{name} is {getattr(row, name)!r}")
    return row


def _write(data: Any, path: str | PathLike[str] | None) -> str:
    text = json.dumps(data)
    if path is not None:
        Path(path).write_text(text, encoding="utf-8")
    return text
