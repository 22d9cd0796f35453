"""Showing how far a run is, and each epoch's scores."""

from time import perf_counter

from ..display.as_text import table_lines
from ..display.blocks import Bar, Block, Column, Table
from ..display.panels import open_panel
from ..display.streams import GREY, default_stream, is_notebook, width_of, write_line
from ..display.text import escape, format_seconds, plural
from .history import History, epoch_table

_COLUMNS = (Column("", is_left=True),) * 3


def say(message: str) -> None:
    write_line(default_stream(), escape(message))


class Progress:
    """A notebook's table of epochs grows in place. Elsewhere each epoch is a line that stays."""

    def __init__(self, history: History, n_epochs: int, ticks_an_epoch: int, shown: bool) -> None:
        self.history, self.n_epochs, self.stream = history, n_epochs, default_stream()
        self._n_ticks, self._first_epoch = n_epochs * ticks_an_epoch, len(history.loss)
        self._done = self._done_at_start = self._first_epoch * ticks_an_epoch
        self._start, self._has_ended = perf_counter(), False
        self._first_tick: tuple[float, int] | None = None
        self._panel = open_panel(self.stream, self._blocks) if shown else None

    def tick(self, count: int) -> None:
        self._done = min(self._done + count, self._n_ticks)
        self._first_tick = self._first_tick or (perf_counter(), self._done)
        if self._panel is not None:
            self._panel.refresh()

    def end_epoch(self) -> None:
        if self._panel is not None and not is_notebook(self.stream):
            last = len(self.history.loss) - 1
            table = epoch_table(self.history, [last], self.n_epochs)
            lines = table_lines(table, width=width_of(self.stream))
            write_line(
                self.stream, "\n".join(["", *lines] if last == self._first_epoch else lines[-1:])
            )

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *exception: object) -> None:
        self._has_ended = True
        if self._panel is not None and self._done > self._done_at_start:
            self._panel.close()

    def _blocks(self) -> list[Block]:
        n_done, blocks = (
            len(self.history.loss),
            [self._ending() if self._has_ended else self._bar()],
        )
        if n_done and is_notebook(self.stream):
            blocks.append(epoch_table(self.history, range(n_done), self.n_epochs))
        return blocks

    def _bar(self) -> Block:
        """The first tick includes compiling, so the forecast starts after it."""
        now, times = perf_counter(), []
        times.append(f"{now - self._start:,.0f} s")
        if self._first_tick and (since := self._done - self._first_tick[1]):
            left = (now - self._first_tick[0]) / since * (self._n_ticks - self._done)
            times.append(f"about {left:,.0f} s to go")
        epoch = f"epoch {min(self.n_epochs, len(self.history.loss) + 1)}/{self.n_epochs}"
        return Table(
            _COLUMNS, [[epoch, Bar([(self._done / self._n_ticks, GREY)]), ", ".join(times)]]
        )

    def _ending(self) -> Block:
        n_epochs, best = len(self.history.loss) - self._first_epoch, self.history.best_epoch
        text = f"{plural(n_epochs, 'epoch')} in {format_seconds(perf_counter() - self._start)}."
        return text if best is None else f"{text} Epoch {best + 1} did best on the validation data."
