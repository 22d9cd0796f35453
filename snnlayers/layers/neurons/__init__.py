"""Neurons alone."""
