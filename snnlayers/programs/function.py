"""A user's pure JAX function as a program."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from jax import Array

from ..core.types import Lengths, Values
from .base import LayerProgram, Options, Result


@dataclass(frozen=True, kw_only=True, eq=False)
class FunctionProgram(LayerProgram):
    """It might mix a batch's rows or steps, and so is given no padding."""

    ranks = None
    takes_lengths = False
    has_separate_rows = False
    keeps_integers = True

    function: Callable[..., Any]
    scalars: tuple[str, ...]
    """Parameters that are held with one axis, as Thinc's optimizers cannot update a 0-d array."""

    def __eq__(self, other: object) -> bool:
        """The same function may close over other values in another layer."""
        return self is other

    def __hash__(self) -> int:
        return id(self)

    def apply(
        self,
        params: Values,
        state: Any,
        x: Array,
        lengths: Lengths,
        key: Array | None,
        options: Options,
    ) -> Result:
        return Result(self.function(params | {name: params[name][0] for name in self.scalars}, x))
