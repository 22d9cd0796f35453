"""Training and evaluating."""
