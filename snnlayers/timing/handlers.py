"""Showing timings: as first lines and then a table, or as a line for every n-th call."""

import atexit
import logging
import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from time import perf_counter
from typing import Any, TextIO
from weakref import WeakSet

from ..display.as_text import left_aligned
from ..display.blocks import Block, indented
from ..display.panels import Panel, open_panel
from ..display.streams import (
    PHASE_COLORS,
    default_stream,
    is_notebook,
    is_terminal,
    paint,
    running_shell,
    wants_color,
    write_line,
)
from ..display.text import escape, format_seconds
from .calls import Call
from .steps import Steps

_LONGEST_ALIGNED = 40
_LEAST_STEPS = 2  # for a table outside `fit`
_name_width = 0
_DISPLAYS: "WeakSet[Display]" = WeakSet()


def make_room_for(label: str, depth: int) -> None:
    """Lines come one by one, so their columns are sized when the layers are named."""
    global _name_width
    _name_width = max(_name_width, min(_LONGEST_ALIGNED, len(indented(escape(label), depth))))


def _aligned_line(label: str, depth: int, phase: str, seconds: float, compiled: bool) -> str:
    make_room_for(label, depth)
    name = left_aligned(indented(escape(label), depth), _name_width)
    number, unit = format_seconds(seconds).split()
    return f"{name} | {phase:<8} | {number:>4} {unit:<2}{' (compiled)' * compiled}".rstrip()


class Display(logging.Handler):
    """Each layer's INIT and its first FORWARD and BACKWARD as lines, and then a table.

    It needs more than a record holds, and a record for every call would slow small steps down. So
    the log hands it the calls themselves.
    """

    def __init__(self, stream: TextIO | None = None, color: bool | None = None) -> None:
        super().__init__()
        self.stream, self.color = stream, color
        self._shown: set[tuple[int, str, str]] = set()
        self._steps, self._is_in_fit = Steps(), False
        self._panel: Panel | None = None
        _DISPLAYS.add(self)

    def emit(self, record: logging.LogRecord) -> None:
        if not hasattr(record, "phase"):
            write_line(self.stream or default_stream(), self.format(record))

    def add(self, calls: list[Call]) -> None:
        with self._guarded():
            for call in calls:
                self._add(call)
            if (
                self._panel is None
                and self._steps.loops_to_show(_LEAST_STEPS)
                and self._may_be_live()
            ):
                self._open_panel()
            if self._panel is not None:
                self._panel.refresh()

    def end_steps(self) -> None:
        with self._guarded():
            self._steps.end_steps(perf_counter())

    def finish(self) -> None:
        """Leave the table as it stands. Later calls get a new one."""
        with self._guarded():
            self._steps.end_steps(None)
            try:
                if self._blocks():
                    (self._panel or self._open_panel()).close()
            finally:
                self._steps, self._panel = Steps(), None

    @contextmanager
    def own_table(self) -> Iterator[None]:
        """The block ends on a table of its own, however few steps it takes."""
        self.finish()
        before, self._is_in_fit = self._is_in_fit, True
        try:
            yield
        finally:
            self.finish()
            self._is_in_fit = before

    def _add(self, call: Call) -> None:
        layer, label, _ = call.timer
        if call.phase == "INIT":
            self.finish()
            self._shown -= {(layer, label, phase) for phase in PHASE_COLORS}
        else:
            self._steps.add(call)
        if (layer, label, call.phase) not in self._shown:
            self._shown.add((layer, label, call.phase))
            _finish_with_each_cell()
            line = _aligned_line(label, call.timer.depth, call.phase, call.seconds, call.compiled)
            stream = self.stream or default_stream()
            color = PHASE_COLORS[call.phase] if wants_color(stream, self.color) else None
            write_line(stream, paint(line, color))

    def _may_be_live(self) -> bool:
        """Python's own prompt does not say when a statement ends, and would run into the table."""
        return self._is_in_fit or not hasattr(sys, "ps1") or running_shell() is not None

    def _open_panel(self) -> Panel:
        self._panel = open_panel(self.stream or default_stream(), self._blocks, self.color)
        return self._panel

    def _blocks(self) -> list[Block]:
        loops = self._steps.loops_to_show(0 if self._is_in_fit else _LEAST_STEPS)
        return [block for loop in loops for block in ("", *loop.blocks())][1:]

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """As with any handler, a stream that fails does not stop the program."""
        self.acquire()
        try:
            yield
        except Exception:
            self.handleError(logging.makeLogRecord({"msg": "showing timings"}))
        finally:
            self.release()


@atexit.register
def _finish_all(*_: Any) -> None:
    for display in list(_DISPLAYS):
        display.finish()


def _finish_with_each_cell() -> None:
    if (shell := running_shell()) is not None:
        shell.events.register("post_run_cell", _finish_all)  # it keeps a callback only once


class EveryNth(logging.Handler):
    """Programs get the records' own messages, and people aligned lines."""

    def __init__(
        self,
        every: int,
        stream: TextIO | None,
        file: str | PathLike[str] | None,
        color: bool | None,
    ) -> None:
        super().__init__()
        self.stream, self.color, self.every = stream, color, every
        self.file = None if file is None else os.path.abspath(file)
        self._calls = Counter[tuple[str, str]]()

    def emit(self, record: Any) -> None:
        try:
            if not hasattr(record, "phase") or self._is_due(record.layer, record.phase):
                self._write(record)
        except Exception:
            self.handleError(record)

    def _is_due(self, label: str, phase: str) -> bool:
        if phase == "INIT":  # a new model under an old name starts afresh
            for own in PHASE_COLORS:
                del self._calls[label, own]
        self._calls[label, phase] += 1
        return (self._calls[label, phase] - 1) % self.every == 0

    def _write(self, record: Any) -> None:
        line, color = record.getMessage(), PHASE_COLORS.get(getattr(record, "phase", ""))
        if self.file is not None:
            with open(self.file, "a", encoding="utf-8") as file:
                return write_line(file, paint(line, color if self.color else None))
        stream = self.stream or default_stream()
        if color and (is_terminal(stream) or is_notebook(stream)):
            line = _aligned_line(record.layer, 0, record.phase, record.seconds, record.compiled)
        write_line(stream, paint(line, color if wants_color(stream, self.color) else None))
