"""The ways to run a lowered model."""
