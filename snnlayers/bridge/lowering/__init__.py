"""From a Thinc model to a pure program."""

from . import stock  # noqa: F401 (it registers its rules)
