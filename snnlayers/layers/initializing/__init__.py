"""Where a layer's values start."""
