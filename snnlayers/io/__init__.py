"""Saved models, their formats, and NIR."""
