"""What a stream can show, and the colours for those that take them."""

import os
import sys
from typing import Any, NamedTuple, TextIO

from wasabi import color as wasabi_color


class Color(NamedTuple):
    """One of a terminal's 256 colours, and its like for a page."""

    number: int
    css: str


# Each has a contrast of at least 3 to 1 with white and with dark grey. A terminal's named colours
# depend on its theme, where yellow is often lost on white and blue on black.
YELLOW, GREEN, BLUE = Color(136, "#af8700"), Color(28, "#1c9a3c"), Color(32, "#0087d7")
RED, GREY = Color(167, "#d75f5f"), Color(244, "#808080")
PHASE_COLORS = {"INIT": YELLOW, "FORWARD": GREEN, "BACKWARD": BLUE}


def paint(text: str, color: Color | None) -> str:
    return wasabi_color(text, fg=color.number) if color and text.strip() else text


def default_stream() -> TextIO:
    """A notebook shows stderr as if it were an error."""
    return sys.stdout if is_notebook(sys.stdout) else sys.stderr


def write_line(stream: TextIO, line: str) -> None:
    stream.write(line + "\n")
    stream.flush()


def is_notebook(stream: Any) -> bool:
    return type(stream).__module__.startswith("ipykernel")


def is_terminal(stream: Any) -> bool:
    return getattr(stream, "isatty", bool)() and os.environ.get("TERM") != "dumb"


def wants_color(stream: Any, choice: bool | None = None) -> bool:
    if choice is not None:
        return choice
    if os.environ.get("NO_COLOR"):
        return False
    return bool(os.environ.get("FORCE_COLOR")) or is_terminal(stream) or is_notebook(stream)


def terminal_size(stream: Any) -> os.terminal_size | None:
    """None for all but a terminal that knows its size."""
    try:
        size = os.get_terminal_size(stream.fileno()) if is_terminal(stream) else None
    except (OSError, AttributeError):  # an editor's console may only claim to be one
        return None
    return size if size and size.columns else None


def width_of(stream: Any) -> int | None:
    size = terminal_size(stream)
    return size.columns if size else None


def running_shell() -> Any:
    """IPython's, if this is a notebook or its console."""
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
