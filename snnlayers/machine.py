"""How much memory this process may use."""

from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

_ROOT = Path("/")


def memory_limit() -> int:
    """The least of the machine's memory, the process's own limit and its container's."""
    limits = [psutil.virtual_memory().total, *_group_limits(_ROOT)]
    if hasattr(psutil, "RLIMIT_AS"):
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit > 0)  # no limit reads as -1


@cache
def _group_limits(root: Path) -> list[int]:
    """Those of the process's Linux control group and all above it, which psutil does not read."""
    limits, memberships = [], root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers in ("", "memory"):  # versions 2 and 1
            file = "memory.limit_in_bytes" if controllers else "memory.max"
            own = Path(group.lstrip("/"))
            for folder in (own, *own.parents):
                with suppress(OSError, ValueError):  # outside the container, or "max"
                    limits.append(
                        int((root / "sys/fs/cgroup" / controllers / folder / file).read_text())
                    )
    return limits
