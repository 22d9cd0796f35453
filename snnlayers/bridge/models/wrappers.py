"""The wrappers that time, compile, guard or freeze a callback, which each holds as `forward`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

Wrapper = TypeVar("Wrapper")


def unwrapped(forward: Callable) -> Callable:
    while hasattr(forward, "forward"):
        forward = forward.forward
    return forward


def wrappers(forward: Any, kind: type[Wrapper]) -> list[Wrapper]:
    """Those of one kind, outermost first."""
    inner = wrappers(forward.forward, kind) if hasattr(forward, "forward") else []
    return [forward, *inner] if isinstance(forward, kind) else inner


def without(forward: Any, kind: type) -> Callable:
    """The function in all of its wrappers but those of one kind."""
    if not hasattr(forward, "forward"):
        return forward
    inner = without(forward.forward, kind)
    return inner if isinstance(forward, kind) else replace(forward, forward=inner)


def must_be_called(forward: Any) -> bool:
    """Whether any wrapper does work that a compiled pass would not, as a timer does."""
    while getattr(forward, "is_traceable", False):
        forward = forward.forward
    return hasattr(forward, "forward")
