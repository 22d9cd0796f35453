"""Kernels that deliver spikes."""
