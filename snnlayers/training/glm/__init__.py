"""Fitting a `SpikeGLM` to the maximum of its likelihood, and reading the result."""
