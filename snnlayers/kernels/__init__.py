"""Numba kernels that compute what `core` defines, faster on a CPU."""

from .choice import simulate, use_backend

__all__ = ["simulate", "use_backend"]
