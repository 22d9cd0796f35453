"""Noticing that a call had to compile."""

import threading
from typing import Any

import jax.monitoring


class _Count(threading.local):
    compilations = 0


COUNT = _Count()
"""Kernels are compiled or loaded while JAX traces, so JAX's events cover them too."""


def _on_event(event: str, duration_secs: float, **_: Any) -> None:
    if event == "/jax/core/compile/backend_compile_duration":
        COUNT.compilations += 1


jax.monitoring.register_event_duration_secs_listener(_on_event)
