"""Running Python in a pseudo-terminal, and emulating what that shows."""

import os
import pty
import subprocess
import sys
import termios
from contextlib import suppress
from typing import NamedTuple

import pyte


class Shown(NamedTuple):
    raw: str
    screen: pyte.HistoryScreen

    @property
    def lines(self):
        """Those that have scrolled away too."""
        rows = self.screen.history.top
        gone = ["".join(row[x].data for x in range(self.screen.columns)) for row in rows]
        return "\n".join(line.rstrip() for line in gone + self.screen.display).rstrip().split("\n")


def emulate(raw, lines=24):
    screen = pyte.HistoryScreen(80, lines, history=10_000)
    pyte.Stream(screen).feed(raw)
    return Shown(raw, screen)


def run_in_terminal(script, lines=24):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (lines, 80))
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": "", "PYTHONUTF8": "1"}
    streams = {"stdin": subprocess.DEVNULL, "stdout": theirs, "stderr": theirs}
    with subprocess.Popen([sys.executable, "-c", script], env=environment, **streams) as process:
        os.close(theirs)
        received = b""
        with suppress(OSError):  # Linux says so that the other end has closed
            while part := os.read(ours, 65536):
                received += part
    os.close(ours)
    assert process.returncode == 0, received.decode()
    return emulate(received.decode(), lines)
