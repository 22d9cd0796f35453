"""Numba kernels that compute what `core` defines, faster on a CPU."""

from . import backends  # noqa: F401 (they register themselves)
from .dispatch import simulate, use_backend
from .registry import Backend, register

__all__ = ["Backend", "register", "simulate", "use_backend"]
