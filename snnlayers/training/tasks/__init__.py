"""From a model and its data to batches, a loss and metrics."""
