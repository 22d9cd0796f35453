"""Kernels that are generated from a neuron's step."""
