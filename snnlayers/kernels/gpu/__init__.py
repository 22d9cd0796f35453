"""What runs faster on an NVIDIA GPU than the form that `core` gives it."""
