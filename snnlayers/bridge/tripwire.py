"""Noticing that someone is about to use an attribute of an object that is not ours."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any


class Tripwire:
    """Calls `notice`, which must `disarm` it, before such a use. Copying and pickling count.

    Thinc's objects have slots, so the attributes are replaced through their class.
    """

    def __init__(self, notice: Callable[[], None]) -> None:
        self.notice = notice
        self._armed: list[tuple[Any, type]] = []
        self._classes: dict[type, type] = {}

    def arm(self, owner: Any, names: Sequence[str]) -> None:
        plain = type(owner)
        if plain not in self._classes:
            self._classes[plain] = self._watching(plain, names)
        self._armed.append((owner, plain))
        owner.__class__ = self._classes[plain]

    def disarm(self) -> None:
        while self._armed:
            owner, plain = self._armed.pop()
            owner.__class__ = plain

    def _watching(self, plain: type, names: Sequence[str]) -> type:
        def read(name: str, owner: Any) -> Any:
            self.notice()
            return getattr(owner, name)

        def write(name: str, owner: Any, value: Any) -> None:
            self.notice()
            setattr(owner, name, value)

        watched = {
            name: property(partial(read, name), partial(write, name))
            for name in (*names, "__reduce_ex__")
        }
        return type(plain.__name__, (plain,), {"__slots__": (), "unwatched": plain} | watched)


def class_of(owner: Any) -> type:
    """Its own class, whether or not it is being watched."""
    return getattr(type(owner), "unwatched", type(owner))
