"""Neurons' equations, and the derivatives that their spikes are given."""
