"""One step of training: compiled whole, or in stages around what is foreign."""
