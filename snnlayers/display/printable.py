"""Results that print as tables."""

import sys

from .as_html import as_html
from .as_text import as_text
from .blocks import Block
from .streams import wants_color, width_of


class Printable:
    """It prints as text that fits the terminal, and a notebook shows it as HTML."""

    def _blocks(self) -> list[Block]:
        raise NotImplementedError

    def _text(self, color: bool | None = False) -> str:
        return as_text(self._blocks(), wants_color(sys.stdout, color), width_of(sys.stdout))

    def __repr__(self) -> str:
        return self._text()

    def _repr_html_(self) -> str:
        return as_html(self._blocks())
