"""Files that are either whole or not there, and that have one writer at a time."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import srsly


@contextmanager
def locked(file: Path, busy: str | None = None) -> Iterator[None]:
    """Wait for the lock or, given the message `busy`, refuse to. Its holder may take it again."""
    import filelock  # slow to load

    lock = filelock.FileLock(file.absolute(), is_singleton=True)
    try:
        lock.acquire(blocking=busy is None)
    except filelock.Timeout:
        raise BlockingIOError(busy) from None
    try:
        yield
    finally:
        if lock.lock_counter == 1:
            with suppress(OSError):  # whoever waits for it notices, and makes a new one
                file.unlink()
        lock.release()


def write_whole(file: Path, content: bytes) -> None:
    # A temporary file of its own would be readable only by its owner.
    with TemporaryDirectory(".partial", f"{file.name}~", file.parent) as folder:
        with Path(folder, file.name).open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(stream.name, file)


def clear_partial(folder: Path, pattern: str) -> None:
    """Under a lock, remove what writers of the files that match `pattern` left when they died."""
    for left in folder.glob(f"{pattern}~*.partial"):
        shutil.rmtree(left)
    for left in folder.glob(f"{pattern}.partial"):
        left.unlink()


def read_packed(file: Path) -> Any:
    """A file's msgpack, or None if it is something else."""
    content = file.read_bytes()
    try:
        return srsly.msgpack_loads(content)
    except (ValueError, TypeError, KeyError):
        return None
