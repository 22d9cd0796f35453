"""The one inner interface of the temporal layers."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from jax import Array

from ..core.limits import check_fits
from ..core.regularizing import penalize_rates
from ..core.types import Lengths, Params, State
from .quantities import Quantity


@dataclass(frozen=True, kw_only=True)
class Program:
    """A layer's settings and its pure computation. Equal programs share their compiled code."""

    ranks: ClassVar[tuple[int, ...]] = (3,)
    """The ranks of input that the layer takes."""

    is_random: ClassVar[bool] = False
    """Whether it wants `params["noise_key"]`, in prediction too."""

    def width(self, shape: tuple[int, ...]) -> int:
        """The `nI` of an input."""
        return math.prod(shape[2:]) if len(shape) > 2 else shape[-1]

    def check_values(self, x: Any) -> None:
        """Refuse a NumPy input that is out of range."""

    @property
    def keeps_time(self) -> bool:
        """Whether a sequence gives a sequence."""
        return True

    def for_chunks(self) -> "Program":
        """The program for input that is only a part of each sequence."""
        return self

    def describe_quantities(self) -> dict[str, Quantity]:
        """What `params` holds, by name."""
        return {}

    def effective(self, params: Params) -> Params:
        """The values that `apply` is given, from the stored ones. It takes NumPy arrays too."""
        return params

    def check_differentiable(self, x: Any) -> None:
        """Refuse input for which the gradient would be wrong."""

    def init_state(self, params: Params, x: Array) -> State:
        """The state at rest, for the batch `x`."""
        return {}

    def apply(
        self, params: Params, state: State, x: Array, lengths: Lengths, key: Array | None
    ) -> tuple[Array, State]:
        """The output and the state after it. `key` is random in training and None in prediction.

        New values for the layer's `Statistic`s are returned in `state["statistics"]`.
        """
        raise NotImplementedError

    def finish(self, y: Array) -> Array:
        """A last step that Thinc's backprop skips, as it does the softmax of its `Softmax`."""
        return y

    def run(
        self, stored: Params, state: State | None, x: Array, lengths: Lengths, key: Array | None
    ) -> tuple[Array, State]:
        """`apply`, from stored values and, without a `state`, from rest."""
        params = self.effective(stored)
        y, state = self.apply(params, state or self.init_state(params, x), x, lengths, key)
        check_fits(f"an output of shape {y.shape}", 2 * math.prod(y.shape))
        if "rate_penalty" in params:
            y = penalize_rates(y, lengths, *params["rate_penalty"])
        return y, state

    @cached_property
    def quantities(self) -> dict[str, Quantity]:
        return self.describe_quantities()

    def __deepcopy__(self, memo: Any) -> "Program":
        return self
