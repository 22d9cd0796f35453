"""What is shown: paragraphs and tables. Any text in them may be a user's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from .streams import Color


class Bar(NamedTuple):
    """Shares of a whole, end to end, and then their sum in per cent."""

    parts: Sequence[tuple[float, Color]]

    @property
    def percent(self) -> str:
        return f"{sum(share for share, _ in self.parts):.0%}"


class Painted(NamedTuple):
    text: str
    color: Color | None


Cell: TypeAlias = str | Painted | Bar


class Column(NamedTuple):
    title: str
    is_left: bool = False
    color: Color | None = None
    spare: int = 0
    """Above 0 it may be left out of a narrow terminal, and the highest goes first."""
    least_width: int = 0


class Curves(NamedTuple):
    """Figures by epoch, of which a run is to have `n_epochs`."""

    title: str
    series: Mapping[str, Sequence[float]]
    n_epochs: int
    number_format: str


@dataclass(frozen=True)
class Table:
    columns: Sequence[Column]
    rows: Sequence[Sequence[Cell]]
    has_total: bool = False
    """Whether its last row sums up the others."""
    curves: Sequence[Curves] = ()
    """A page shows them beside it."""

    @property
    def has_header(self) -> bool:
        return any(column.title for column in self.columns)

    def filled(self) -> "Table":
        """Without the columns that hold nothing."""
        places = range(len(self.columns))
        return self.only([n for n in places if not n or any(row[n] for row in self.rows)])

    def only(self, places: Sequence[int]) -> "Table":
        rows = [[row[place] for place in places] for row in self.rows]
        return replace(self, columns=[self.columns[place] for place in places], rows=rows)


Block: TypeAlias = str | Table


def indented(name: str, depth: int) -> str:
    return "  " * depth + name
