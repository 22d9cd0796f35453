"""Training, evaluating, saving and loading."""
