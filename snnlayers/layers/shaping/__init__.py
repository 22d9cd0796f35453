"""Layers without values of their own, which join, hold, pool or reduce signals."""
