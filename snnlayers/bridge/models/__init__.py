"""Reading and checking how a Thinc model is put together."""
