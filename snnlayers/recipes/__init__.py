"""Whole jobs, built from the public parts."""

from . import delay_network

__all__ = ["delay_network"]
