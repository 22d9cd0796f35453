"""The handler that shows timing lines: in colour where that suits, and without flooding."""

import logging
import os
import sys
from collections import defaultdict
from dataclasses import dataclass
from os import PathLike
from typing import Any, TextIO

from tqdm import tqdm
from wasabi import color as paint

COLORS = {"INIT": "yellow", "FORWARD": "green", "BACKWARD": "blue"}

_FIRST_CALLS = 3
_FIRST_SUMMARY, _SUMMARY_GROWTH = 25, 4


def escape(text: str) -> str:
    """Spell out control characters, so that a name cannot start a line or a colour."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def format_line(label: str, phase: str, seconds: float, note: str = "") -> str:
    return f"{label} | {phase} | {seconds:.6f}" + (f" ({note})" if note else "")


def is_notebook(stream: Any) -> bool:
    return type(stream).__module__.startswith("ipykernel")


def wants_color(stream: Any) -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    if os.environ.get("FORCE_COLOR"):
        return True
    is_terminal = getattr(stream, "isatty", bool)() and os.environ.get("TERM") != "dumb"
    return is_terminal or is_notebook(stream)


@dataclass
class _Tally:
    calls: int = 0
    next_summary: int = _FIRST_SUMMARY
    n_summed: int = 0
    seconds: float = 0.0


class Display(logging.Handler):
    """Shows every n-th call or, without `every`, the first few and then ever rarer summaries."""

    def __init__(
        self,
        stream: TextIO | None = None,
        file: str | PathLike[str] | None = None,
        color: bool | None = None,
        every: int | None = None,
    ) -> None:
        super().__init__()
        self.stream, self.color, self.every = stream, color, every
        self.file = None if file is None else os.path.abspath(file)
        self._tallies: defaultdict[tuple[str, str], _Tally] = defaultdict(_Tally)

    def emit(self, record: Any) -> None:
        try:
            if not hasattr(record, "phase"):
                self._write(record.getMessage(), None)
            elif line := self._line_for(record):
                self._write(line, COLORS[record.phase])
        except Exception:
            self.handleError(record)

    def _line_for(self, record: Any) -> str | None:
        if record.phase == "INIT":  # a new model under an old name starts afresh
            for phase in COLORS:
                self._tallies.pop((record.layer, phase), None)
        tally = self._tallies[record.layer, record.phase]
        tally.calls += 1
        if self.every is not None:
            return None if (tally.calls - 1) % self.every else record.getMessage()
        if not record.compiled:
            tally.n_summed += 1
            tally.seconds += record.seconds
        if tally.calls <= _FIRST_CALLS:
            return record.getMessage()
        if tally.calls < tally.next_summary or not tally.n_summed:
            return None
        mean, note = tally.seconds / tally.n_summed, f"mean of {tally.n_summed} calls"
        tally.next_summary, tally.n_summed, tally.seconds = tally.calls * _SUMMARY_GROWTH, 0, 0.0
        return format_line(escape(record.layer), record.phase, mean, note)

    def _write(self, line: str, color: str | None) -> None:
        if self.file is not None:
            with open(self.file, "a", encoding="utf-8") as file:
                print(paint(line, fg=color) if self.color else line, file=file)
            return
        # A notebook shows stderr as if it were an error.
        stream = self.stream or (sys.stdout if is_notebook(sys.stdout) else sys.stderr)
        colored = wants_color(stream) if self.color is None else self.color
        tqdm.write(paint(line, fg=color) if colored else line, stream)  # above any progress bar
        stream.flush()
