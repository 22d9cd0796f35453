"""Looking into a model, and running it chunk by chunk."""
