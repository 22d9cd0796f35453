"""Timing any Thinc layer. Nothing here imports a layer."""
