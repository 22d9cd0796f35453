"""Blocks as HTML that needs no script or style sheet, and takes its page's light or dark theme."""

import html
from collections.abc import Sequence

from .blocks import Bar, Block, Cell, Column, Painted, Table
from .curves import as_image
from .text import escape

_BAR_PIXELS = 120
_RULE = "border-top:1px solid #808080;font-weight:bold;"


def as_html(blocks: Sequence[Block]) -> str:
    parts = [
        _table(block.filled())
        if isinstance(block, Table)
        else f'<div style="margin:6px 0">{_text(block)}</div>'
        for block in blocks
        if block
    ]
    # Those classes keep a notebook from reading a name such as $x$ as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _table(table: Table) -> str:
    def line(tag: str, cells: Sequence[Cell], style: str = "") -> str:
        pairs = zip(cells, table.columns, strict=True)
        return f"<tr>{''.join(_cell(tag, cell, column, style) for cell, column in pairs)}</tr>"

    header = line("th", [column.title for column in table.columns]) * table.has_header
    total = len(table.rows) - table.has_total
    rows = "".join(line("td", row, _RULE * (n == total)) for n, row in enumerate(table.rows))
    text = f'<table style="margin:4px 0 12px"><thead>{header}</thead><tbody>{rows}</tbody></table>'
    if not table.curves:
        return text
    return (
        '<div style="display:flex;flex-wrap:wrap;align-items:flex-start">'
        f'<div style="max-height:400px;overflow:auto;margin-right:16px">{text}</div>'
        f"{''.join(map(as_image, table.curves))}</div>"
    )


def _cell(tag: str, cell: Cell, column: Column, style: str) -> str:
    style += (
        f"text-align:{'left' if column.is_left else 'right'};white-space:nowrap;padding:3px 10px"
    )
    if isinstance(cell, Bar):
        return f'<{tag} style="{style}">{_bar(cell)}</{tag}>'
    text, color = cell if isinstance(cell, Painted) else (cell, column.color)
    style += f";color:{color.css}" if color else ""
    return f'<{tag} style="{style}">{_text(text)}</{tag}>'


def _text(text: str) -> str:
    depth = len(text) - len(text.lstrip(" "))
    return "&ensp;" * depth + html.escape(escape(text[depth:]))


def _bar(bar: Bar) -> str:
    def box(pixels: float, style: str, inside: str = "") -> str:
        return f'<span style="display:inline-block;width:{pixels:.1f}px;{style}">{inside}</span>'

    parts = [
        box(min(1, share) * _BAR_PIXELS, f"height:10px;background-color:{color.css}")
        for share, color in bar.parts
    ]
    return box(34, "text-align:right;margin-right:8px", bar.percent) + box(
        _BAR_PIXELS, "", "".join(parts)
    )
