"""Timing any Thinc layer."""
