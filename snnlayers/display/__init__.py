"""Tables and lines for a notebook, a terminal or a pipe."""
