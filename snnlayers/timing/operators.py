"""`>>` and `@` for Thinc models."""

from typing import Any

from thinc.api import Model, chain

from .benchmark import benchmark


class operators:
    """Add `>>` (`chain`) and `@` (`benchmark`) to the operators in force.

    >>> with operators():
    ...     model = Relu(128) @ "relu" >> Softmax()

    For a whole notebook or script, call `operators().enable()`.
    """

    def __init__(self) -> None:
        self._earlier: list[dict[str, Any]] = []

    def enable(self) -> None:
        """Keep the operators on until `disable`."""
        # Model.define_operators would drop the others, and not restore them after an error.
        in_force = Model._context_operators.get()
        self._earlier.append(in_force)
        Model._context_operators.set(in_force | {">>": chain, "@": benchmark})

    def disable(self) -> None:
        """Go back to the operators that were in force before `enable`."""
        Model._context_operators.set(self._earlier.pop())

    def __enter__(self) -> None:
        self.enable()

    def __exit__(self, *exception: object) -> None:
        self.disable()
