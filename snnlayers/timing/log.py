"""Where timings go: the logger `thinc:benchmark`, or the default display if nobody set that up."""

import logging
from contextlib import AbstractContextManager, ExitStack
from os import PathLike
from typing import TextIO

from .. import checks
from ..display.text import escape
from .calls import Call
from .handlers import Display, EveryNth

LOGGER = logging.getLogger("thinc:benchmark")

_DEFAULT_DISPLAY = Display()
_installed: list[logging.Handler] = []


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


def report(calls: list[Call]) -> None:
    if not is_on():
        return
    if wants_records():
        calls = [call for call in calls if _log(call)]
    if display := _display():
        display.add(calls)


def wants_records() -> bool:
    """Whether anyone but the display listens, which can take the mean of many steps at once."""
    if LOGGER.filters or any(not isinstance(handler, Display) for handler in LOGGER.handlers):
        return True
    return LOGGER.propagate and _has_handlers()


def own_table() -> AbstractContextManager[None]:
    """The block's steps get a table of their own."""
    display = _display()
    return display.own_table() if display else ExitStack()  # type: ignore[return-value]


def end_steps() -> None:
    """Say that what follows, such as validation, is no part of the last step."""
    if display := _display():
        display.end_steps()


def _log(call: Call) -> bool:
    """Whether the logger's filters let it pass."""
    label, phase, seconds = call.timer.label, call.phase, call.seconds
    fields = {"layer": label, "phase": phase, "seconds": seconds, "compiled": call.compiled}
    line = f"{escape(label)} | {phase} | {seconds:.6f}{' (compiled)' * call.compiled}"
    record = LOGGER.makeRecord(
        LOGGER.name, logging.DEBUG, __file__, 0, line, (), None, extra=fields
    )
    passed = LOGGER.filter(record)
    if passed and _has_handlers():
        LOGGER.callHandlers(passed if isinstance(passed, logging.LogRecord) else record)
    return bool(passed)


def _has_handlers() -> bool:
    # A root handler counts only if the application also asked for DEBUG: some notebooks and
    # libraries add one of their own accord.
    return bool(LOGGER.handlers) or (LOGGER.isEnabledFor(logging.DEBUG) and LOGGER.hasHandlers())


def _display() -> Display | None:
    if not _has_handlers():
        return _DEFAULT_DISPLAY
    return next((handler for handler in LOGGER.handlers if isinstance(handler, Display)), None)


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
        every: Show a line for every n-th call of each layer and phase. By default a file gets
            every call, and a stream the first ones and then a table.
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
        handler = Display(stream, color) if every is None else EveryNth(every, stream, file, color)
        _configure([handler], logging.DEBUG, propagate=False)
    else:
        _configure([], logging.INFO, LOGGER.propagate)
    return undo


def _configure(handlers: list[logging.Handler], level: int, propagate: bool) -> None:
    # Turning timing off for a part of each epoch must not leave a table behind each time.
    if (display := _display()) and (_installed or any(isinstance(h, Display) for h in handlers)):
        display.finish()
    for handler in _installed:
        LOGGER.removeHandler(handler)
    _installed[:] = handlers
    for handler in handlers:
        LOGGER.addHandler(handler)
    LOGGER.setLevel(level)
    LOGGER.propagate = propagate
