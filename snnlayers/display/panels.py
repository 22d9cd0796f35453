"""Blocks that change while work goes on, and stay once it is done."""

from collections.abc import Callable
from time import perf_counter
from typing import Any, TextIO

from .as_html import as_html
from .as_text import as_text
from .blocks import Block
from .streams import is_notebook, terminal_size, wants_color, width_of, write_line
from .terminal import Region

_WORK_PER_DRAWING, _LONGEST_WAIT = 200, 5.0


class Panel:
    """For a pipe: whole lines, after half a minute, then ever more rarely, and at the end."""

    def __init__(
        self, stream: TextIO, blocks: Callable[[], list[Block]], color: bool | None
    ) -> None:
        self.stream, self.blocks, self.color = stream, blocks, wants_color(stream, color)
        self._wait = 30.0
        self._due = perf_counter() + self._wait

    def refresh(self) -> None:
        if (now := perf_counter()) >= self._due:
            self._wait *= 4
            self._due = now + self._wait
            self._write()

    def close(self) -> None:
        if not getattr(self.stream, "closed", False):
            self._write()

    def _write(self) -> None:
        if text := self._text():
            write_line(self.stream, "\n" + text)

    def _text(self) -> str:
        return as_text(self.blocks(), self.color, width_of(self.stream))


class _LivePanel(Panel):
    """It is redrawn in place, for at most half a per cent of the time."""

    shortest_wait: float
    _due_again = 0.0

    def refresh(self) -> None:
        if (start := perf_counter()) >= self._due_again:
            self._draw()
            end = perf_counter()
            wait = min(_LONGEST_WAIT, _WORK_PER_DRAWING * (end - start))
            self._due_again = end + max(self.shortest_wait, wait)

    def _draw(self) -> None:
        raise NotImplementedError


class _TerminalPanel(_LivePanel):
    shortest_wait = 0.2
    _region: Region | None = None

    def _draw(self) -> None:
        self._region = self._region or Region.of(self.stream)
        self._region.show(self, self._text())

    def close(self) -> None:
        if self._region is not None:
            self._region.remove(self)
        super().close()


class _NotebookPanel(_LivePanel):
    """An output of the cell that is replaced, so the saved notebook holds only its last state."""

    shortest_wait = 0.4
    _output: Any = None

    def _draw(self) -> None:
        from IPython.display import display

        if not (blocks := self.blocks()):
            return
        forms = {"text/plain": as_text(blocks), "text/html": as_html(blocks)}
        if self._output is None:
            self._output = display(forms, raw=True, display_id=True)
        else:
            self._output.update(forms, raw=True)

    def close(self) -> None:
        self._draw()


def open_panel(
    stream: TextIO, blocks: Callable[[], list[Block]], color: bool | None = None
) -> Panel:
    if is_notebook(stream):
        return _NotebookPanel(stream, blocks, color)
    return (_TerminalPanel if terminal_size(stream) else Panel)(stream, blocks, color)
