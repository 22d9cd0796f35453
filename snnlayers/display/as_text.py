"""Blocks as lines of text."""

import textwrap
from collections.abc import Sequence

from wcwidth import wcswidth

from .blocks import Bar, Block, Cell, Column, Painted, Table
from .streams import GREY, paint
from .text import escape

_GAP, _BAR_WIDTH, _SHORTEST_NAME = "  ", 12, 12


def as_text(blocks: Sequence[Block], color: bool = False, width: int | None = None) -> str:
    """With a `width`, tables lose their spare columns and then the ends of long names."""
    lines: list[str] = []
    for block in blocks:
        if isinstance(block, Table):
            lines += table_lines(block, color, width)
        else:
            lines += textwrap.wrap(escape(block), width or 100) or [""]
    return "\n".join(lines)


def table_lines(table: Table, color: bool = False, width: int | None = None) -> list[str]:
    table, widths = _fitted(table.filled(), width)

    def line(cells: Sequence[Cell]) -> str:
        parts = zip(cells, table.columns, widths, strict=True)
        return _GAP.join(_padded(*part, color) for part in parts).rstrip()

    rule = paint("─" * _total(widths), GREY if color else None)
    lines = [line(row) for row in table.rows]
    if table.has_total:
        lines.insert(-1, rule)
    return [line([column.title for column in table.columns]), rule] * table.has_header + lines


def left_aligned(text: str, width: int) -> str:
    return text + " " * (width - wcswidth(text))


def _fitted(table: Table, most: int | None) -> tuple[Table, list[int]]:
    widths = [
        max(column.least_width, len(column.title), *(_width(row[n]) for row in table.rows))
        for n, column in enumerate(table.columns)
    ]
    excess = _total(widths) - (most or _total(widths))
    spare, place = max((column.spare, n) for n, column in enumerate(table.columns))
    if excess > 0 and spare and widths[0] - excess < 2 * _SHORTEST_NAME:
        return _fitted(table.only([n for n in range(len(widths)) if n != place]), most)
    widths[0] = min(widths[0], max(_SHORTEST_NAME, widths[0] - excess))
    return table, widths


def _total(widths: list[int]) -> int:
    return sum(widths) + len(_GAP) * (len(widths) - 1)


def _width(cell: Cell) -> int:
    if isinstance(cell, Bar):
        return _BAR_WIDTH + len(" 100%")
    return wcswidth(escape(cell.text if isinstance(cell, Painted) else cell))


def _padded(cell: Cell, column: Column, width: int, color: bool) -> str:
    if isinstance(cell, Bar):
        return f"{cell.percent:>4} {_bar(cell, color)}"
    text, shade = cell if isinstance(cell, Painted) else (cell, column.color)
    text = _shortened(escape(text), width)
    room, painted = " " * (width - wcswidth(text)), paint(text, shade if color else None)
    return painted + room if column.is_left else room + painted


def _shortened(text: str, width: int) -> str:
    """The middle goes, since names often differ only at their ends."""
    kept, shown = min(width, len(text)), text
    while wcswidth(shown) > width:
        kept -= 1
        shown = text[: kept - kept // 3] + "…" + text[len(text) - kept // 3 :]
    return shown


def _bar(bar: Bar, color: bool) -> str:
    text, filled, total = "", 0, 0.0
    for share, shade in bar.parts:
        total += share
        n_cells = min(_BAR_WIDTH, round(total * _BAR_WIDTH)) - filled
        text, filled = text + paint("█" * n_cells, shade if color else None), filled + n_cells
    return text + " " * (_BAR_WIDTH - filled)
