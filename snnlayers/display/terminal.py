"""The lines of a terminal that are redrawn in place.

They lie below the cursor, so redrawing them cannot erase what anyone else has printed.
"""

import os
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, TextIO

from .streams import is_terminal, terminal_size

_DOWN_OR_SCROLL, _SAVE_CURSOR, _RESTORE_CURSOR = "\x1bD", "\x1b7", "\x1b8"
_ERASE_BELOW, _CLIP, _WRAP = "\x1b[J", "\x1b[?7l", "\x1b[?7h"

_REGIONS: dict[int, "Region"] = {}
_LOCK = threading.RLock()


class Region:
    """While it shows anything, it makes way for what Python writes to stdout and stderr."""

    def __init__(self, stream: TextIO) -> None:
        self.stream, self._write = stream, stream.write
        self._texts: dict[object, str] = {}
        self._watching, self._is_mid_line = ExitStack(), False

    @classmethod
    def of(cls, stream: TextIO) -> "Region":
        """The streams that lead to one terminal share one."""
        with _LOCK:
            device = os.fstat(stream.fileno()).st_rdev
            if device not in _REGIONS or not _REGIONS[device]._texts:
                _REGIONS[device] = cls(stream)
            return _REGIONS[device]

    def show(self, owner: object, text: str) -> None:
        with _LOCK:
            if not self._texts:
                for stream in filter(is_terminal, {self.stream, sys.stdout, sys.stderr}):
                    self._watch(stream)
            self._texts[owner] = text
            self._draw()

    def remove(self, owner: object) -> None:
        with _LOCK:
            del self._texts[owner]
            self._send(_ERASE_BELOW + "\n" * self._is_mid_line)
            self._is_mid_line = False
            if self._texts:
                self._draw()
            else:
                self._watching.close()

    def _draw(self) -> None:
        size = terminal_size(self.stream)
        lines = "\n\n".join(filter(None, self._texts.values())).splitlines()
        if size and (lines := lines[: max(0, size.lines - 2)]):
            room = _DOWN_OR_SCROLL * len(lines) + f"\x1b[{len(lines)}A"
            text = "".join(f"\r\n{_ERASE_BELOW}{line}" for line in lines)
            self._send(room + _SAVE_CURSOR + _CLIP + text + _WRAP + _RESTORE_CURSOR)

    def _send(self, codes: str) -> None:
        if not self.stream.closed:
            self._write(codes)
            self.stream.flush()

    def _watch(self, stream: Any) -> None:
        plain = stream.write
        earlier = {"write": plain} if "write" in vars(stream) else {}

        def write(text: str) -> int:
            return self._around(plain, stream, text)

        def restore() -> None:
            if stream.write is write:  # else someone has wrapped it in turn
                del stream.write
                vars(stream).update(earlier)

        stream.write = write
        self._watching.callback(restore)

    def _around(self, write: Callable[[str], int], stream: TextIO, text: str) -> int:
        with _LOCK:
            if not self._texts or not text:
                return write(text)
            self._is_mid_line = not text.endswith("\n")
            stays_on_its_line = text.startswith("\r") and "\n" not in text  # a progress bar
            if not stays_on_its_line:
                self._send(_ERASE_BELOW)
            count = write(text)
            if not stays_on_its_line:
                stream.flush()
                self._draw()
            return count
