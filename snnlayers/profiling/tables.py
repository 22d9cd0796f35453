"""A profile's rows as tables."""

from collections.abc import Mapping, Sequence

from ..display.blocks import Bar, Block, Cell, Column, Painted, Table
from ..display.streams import BLUE, GREEN, GREY, PHASE_COLORS
from ..display.text import format_bytes, format_count, format_seconds, format_share
from .ledger import COMPILATION, Row

_TIME_COLUMNS = (
    Column("phase", is_left=True),
    Column("share", is_left=True),
    Column("own"),
    Column("inclusive", spare=2),
    Column("calls", spare=1),
    Column("median"),
    Column("95%", spare=3),
)
_WHY_COLUMNS = (
    Column("layer", is_left=True),
    Column("back end", is_left=True),
    Column("active"),
    Column("events/s"),
    Column("forward peak", color=GREEN),
    Column("backward peak", color=BLUE),
    Column("FLOPs", spare=1),
)
_WHY = "Why: what ran each layer, its input's activity, its synaptic events and its memory."


def report_blocks(
    wall: float, groups: Mapping[str, Sequence[Row]], notes: Sequence[str]
) -> list[Block]:
    by_layer, *others = (_time_table(by, rows) for by, rows in groups.items())
    title = f"Where {format_seconds(wall)} went. Shares leave out compilation, which happens once."
    blocks: list[Block] = [title, by_layer, *_why(groups["layer"])]
    return [*blocks, *notes, *(block for table in others for block in ("", table))]


def phase_cell(phase: str) -> Cell:
    return Painted(phase, PHASE_COLORS.get(phase.upper())) if phase else ""


def _time_table(by: str, rows: Sequence[Row]) -> Table:
    working = sum(row.own for row in rows if row.name != COMPILATION) or 1.0
    rows = sorted(rows, key=lambda row: row.name == COMPILATION)

    def cells(row: Row) -> list[Cell]:
        color = PHASE_COLORS.get((row.name if by == "phase" else row.phase).upper(), GREY)
        return [
            row.name,
            phase_cell(row.phase),
            "" if row.name == COMPILATION else Bar([(row.own / working, color)]),
            format_seconds(row.own),
            format_seconds(None if row.inclusive == row.own else row.inclusive),
            f"{row.calls:,}" if row.calls else "",
            format_seconds(row.median),
            format_seconds(row.p95),
        ]

    return Table(
        [Column(by, is_left=True), *_TIME_COLUMNS],
        [cells(row) for row in rows if row.own or row.calls],
    )


def _why(rows: Sequence[Row]) -> list[Block]:
    forward = [row for row in rows if row.phase == "forward" and (row.backend or row.memory_bytes)]
    backward = {row.name: row.memory_bytes for row in rows if row.phase == "backward"}
    notes = sorted({row.note for row in forward if row.flops} - {""})
    marks = {note: "*" * number for number, note in enumerate(notes, 1)}
    cells = [
        [
            row.name,
            row.backend or "",
            format_share(row.activity),
            format_count(row.events_per_second),
            format_bytes(row.memory_bytes),
            format_bytes(backward.get(row.name)),
            format_count(row.flops) + marks.get(row.note, "") if row.flops else "",
        ]
        for row in forward
    ]
    footnotes = [f"{mark} {note}" for note, mark in marks.items()]
    return ["", _WHY, Table(_WHY_COLUMNS, cells), *footnotes] if cells else []
