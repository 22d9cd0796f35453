"""A profile's rows as text and as HTML."""

import html
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from wasabi import table

from .display import escape, wants_color


def _ms(seconds: float) -> str:
    return f"{1000 * seconds:,.2f}"


_COLUMNS: dict[str, tuple[str, Callable[[Any], str], str | None]] = {
    "name": ("", escape, "cyan"),
    "phase": ("phase", str, "blue"),
    "percent": ("%", "{:.1f}".format, "yellow"),
    "running_percent": ("running %", "{:.1f}".format, None),
    "own": ("own, ms", _ms, "green"),
    "inclusive": ("inclusive, ms", _ms, None),
    "calls": ("calls", str, None),
    "median": ("median, ms", _ms, None),
    "p95": ("95%, ms", _ms, None),
    "flops": ("MFLOP", lambda flops: f"{flops / 1e6:,.1f}", None),
    "memory_bytes": ("MB", lambda size: f"{size / 1e6:,.1f}", None),
    "note": ("", str, None),
}


def as_text(wall: float, groups: Mapping[str, Sequence[Any]], color: bool | None) -> str:
    parts, marks = [f"Wall time: {_ms(wall)} ms"], _marks(groups)
    for by, rows in groups.items():
        fields, header, cells = _cells(by, rows, marks)
        style: dict[str, Any] = {"aligns": ["l" if f in ("name", "phase") else "r" for f in fields]}
        if wants_color(sys.stdout) if color is None else color:
            style["fg_colors"] = [_COLUMNS[name][2] for name in fields]
        parts.append(table(cells, header, divider=True, spacing=2, max_col=60, **style).rstrip())
    return "\n".join([*parts, *(f"{mark} {note}" for note, mark in marks.items())])


def as_html(wall: float, groups: Mapping[str, Sequence[Any]]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    parts, marks = [f"<p>Wall time: {_ms(wall)} ms</p>"], _marks(groups)
    for by, rows in groups.items():
        _, header, cells = _cells(by, rows, marks)
        body = "".join(line("td", row) for row in cells)
        parts.append(f"<table><thead>{line('th', header)}</thead><tbody>{body}</tbody></table>")
    parts += [f"<p>{mark} {note}</p>" for note, mark in marks.items()]
    # Those classes keep a notebook from reading a name such as $x$ as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _marks(groups: Mapping[str, Sequence[Any]]) -> dict[str, str]:
    notes = sorted({row.note for row in groups["layer"]} - {""})
    return {note: "*" * number for number, note in enumerate(notes, 1)}


def _cells(by: str, rows: Sequence[Any], marks: dict[str, str]) -> tuple[list, list, list]:
    """The columns that hold anything, their titles, and the rows' text."""

    def cell(row: Any, name: str) -> str:
        value = marks.get(row.note, "") if name == "note" else getattr(row, name)
        return "" if value is None else _COLUMNS[name][1](value)

    fields = [name for name in _COLUMNS if any(cell(row, name) for row in rows)]
    header = [by, *(_COLUMNS[name][0] for name in fields[1:])]
    return fields, header, [[cell(row, name) for name in fields] for row in rows]
