"""The progress bar."""

import sys
from typing import TextIO

from tqdm import tqdm

from ..timing.display import escape, is_notebook


def say(message: str) -> None:
    print(escape(message), file=_stream(), flush=True)


def _stream() -> TextIO:
    return sys.stdout if is_notebook(sys.stdout) else sys.stderr


def progress_bar(total: int, done: int, shown: bool) -> tqdm:
    """A text bar, which needs no widgets in a notebook and redraws rarely in a log."""
    stream = _stream()
    interval = 0.2 if stream.isatty() else 1 if is_notebook(stream) else 30
    layout = "{desc} {percentage:3.0f}%|{bar:12}| {elapsed}<{remaining}{postfix}"
    return tqdm(
        total=total,
        initial=done,
        disable=not shown,
        file=stream,
        mininterval=interval,
        bar_format=layout,
    )
