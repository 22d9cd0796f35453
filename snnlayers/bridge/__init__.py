"""Thinc on one side, JAX on the other."""
