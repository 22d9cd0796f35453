"""Where timings go: the logger `thinc:benchmark`, or the default display if nobody set that up."""

import logging
from contextlib import ExitStack
from os import PathLike
from typing import TextIO

from .. import checks
from .display import Display, escape, format_line

LOGGER = logging.getLogger("thinc:benchmark")

_DEFAULT_DISPLAY = Display()
_installed: list[Display] = []


def is_on() -> bool:
    if LOGGER.isEnabledFor(logging.DEBUG):
        return True
    # With no level chosen here or at the root, writing `@` is the only wish there is.
    return (
        LOGGER.level == logging.NOTSET
        and logging.root.level == logging.WARNING
        and not LOGGER.disabled
        and LOGGER.manager.disable < logging.DEBUG
    )


def report(label: str, phase: str, seconds: float, compiled: bool) -> None:
    if not is_on():
        return
    fields = {"layer": label, "phase": phase, "seconds": seconds, "compiled": compiled}
    line = format_line(escape(label), phase, seconds, "compiled" if compiled else "")
    record = LOGGER.makeRecord(
        LOGGER.name, logging.DEBUG, __file__, 0, line, (), None, extra=fields
    )
    # A root handler counts only if the application also asked for DEBUG: some notebooks and
    # libraries add one of their own accord.
    if LOGGER.handlers or (LOGGER.isEnabledFor(logging.DEBUG) and LOGGER.hasHandlers()):
        LOGGER.handle(record)
    elif LOGGER.filter(record):
        _DEFAULT_DISPLAY.handle(record)


def log_timings(
    stream: TextIO | None = None,
    *,
    file: str | PathLike[str] | None = None,
    color: bool | None = None,
    every: int | None = None,
    enabled: bool = True,
) -> ExitStack:
    """Say where timing lines go, from now on or, as `with log_timings(...):`, for a block.

    Args:
        stream: Where to write. By default that is stderr, or the cell's output in a notebook.
        file: A file to append to, instead of a stream.
        color: Colour on or off. By default terminals and notebooks get it, and `NO_COLOR` and
            `FORCE_COLOR` are honoured.
        every: Show every n-th call of each layer and phase. By default a file gets every call,
            and a stream the first few and then summaries.
        enabled: False turns timing off.
    """
    if isinstance(stream, str | PathLike) and file is None:
        stream, file = None, stream
    if stream is not None and (file is not None or not hasattr(stream, "write")):
        raise ValueError(f"give either a stream that can be written to or a file; got {stream!r}")
    every = checks.optional_count("every", every)
    if file is not None:
        open(file, "a", encoding="utf-8").close()  # a bad path fails here, and not at every line
        every = every or 1

    undo = ExitStack()
    undo.callback(_configure, list(_installed), LOGGER.level, LOGGER.propagate)
    if enabled:
        _configure([Display(stream, file, color, every)], logging.DEBUG, propagate=False)
    else:
        _configure([], logging.INFO, LOGGER.propagate)
    return undo


def _configure(displays: list[Display], level: int, propagate: bool) -> None:
    for display in _installed:
        LOGGER.removeHandler(display)
    _installed[:] = displays
    for display in displays:
        LOGGER.addHandler(display)
    LOGGER.setLevel(level)
    LOGGER.propagate = propagate
