"""`>>`, `@`, `|` and `+` for Thinc models."""

from typing import Any

from thinc.api import Model, chain

from ..bridge.models.structure import check_layer
from ..bridge.thinc_internals import OPERATORS
from ..layers.shaping.combinators import add, concatenate
from .benchmark import benchmark


class operators:
    """Add `>>` (`chain`), `@` (`benchmark`), `|` (`concatenate`) and `+` (`add`) to the operators.

    >>> with operators():
    ...     model = Relu(128) @ "relu" >> Softmax()

    For a whole notebook or script, call `operators().enable()`. A `|` or `+` that you have defined
    stays yours.
    """

    def __init__(self) -> None:
        self._earlier: list[dict[str, Any]] = []

    def enable(self) -> None:
        """Keep the operators on until `disable`."""
        # Model.define_operators would drop the others, and not restore them after an error.
        in_force = OPERATORS.get()
        self._earlier.append(in_force)
        OPERATORS.set({"|": concatenate, "+": add} | in_force | {">>": _chain, "@": benchmark})

    def disable(self) -> None:
        """Go back to the operators that were in force before `enable`."""
        OPERATORS.set(self._earlier.pop())

    def __enter__(self) -> None:
        self.enable()

    def __exit__(self, *exception: object) -> None:
        self.disable()


def _chain(first: Model, second: Model) -> Model:
    return chain(first, check_layer("what follows >>", second))
