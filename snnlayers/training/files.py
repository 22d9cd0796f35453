"""Files that are either whole or not there."""

import os
from pathlib import Path
from typing import Any

import srsly


def write_whole(file: Path, content: bytes) -> None:
    partial = file.with_name(f"{file.name}.partial")
    with partial.open("wb") as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())
    partial.replace(file)


def read_packed(file: Path) -> Any:
    """A file's msgpack, or None if it is something else."""
    content = file.read_bytes()
    try:
        return srsly.msgpack_loads(content)
    except (ValueError, TypeError, KeyError):
        return None
