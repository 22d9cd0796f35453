"""The progress bar."""

import sys

from tqdm import tqdm

from ..timing.display import is_notebook


def progress_bar(total: int, done: int, shown: bool) -> tqdm:
    """A text bar, which needs no widgets in a notebook and redraws rarely in a log."""
    stream = sys.stdout if is_notebook(sys.stdout) else sys.stderr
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
