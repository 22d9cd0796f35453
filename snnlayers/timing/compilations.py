"""Noticing that a call had to compile, and for how long."""

import threading
from collections import deque
from typing import Any

import jax.monitoring


class _Count(threading.local):
    def __init__(self) -> None:
        self.compilations, self.seconds = 0, 0.0
        self.spans: deque[tuple[float, float]] = deque(maxlen=10_000)


COUNT = _Count()
"""Kernels are compiled or loaded while JAX traces, so JAX's events cover them too."""


def _on_span(event: str, start_time: float, end_time: float, **_: Any) -> None:
    if not event.startswith("/jax/core/compile/"):
        return
    COUNT.compilations += event.endswith("backend_compile_duration")
    while COUNT.spans and COUNT.spans[-1][0] >= start_time:  # those inside this one came first
        COUNT.seconds = COUNT.spans.pop()[1]
    COUNT.spans.append((start_time, COUNT.seconds))
    COUNT.seconds += end_time - start_time


jax.monitoring.register_event_time_span_listener(_on_span)
