"""Numba kernels that compute what `core` defines, faster on a CPU."""

from .choice import convolve, simulate, use_backend

__all__ = ["convolve", "simulate", "use_backend"]
