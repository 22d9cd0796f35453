"""A user's arrays and containers on their way to a compiled pass, and back."""
