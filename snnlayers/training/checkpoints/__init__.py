"""Taking a run up again."""
