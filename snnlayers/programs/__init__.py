"""What each layer computes, as pure functions that nest. Nothing here knows Thinc."""
