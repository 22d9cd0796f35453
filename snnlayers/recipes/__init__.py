"""Whole jobs, built from the public parts."""
