"""What a program is: frozen settings with one pure function."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ..core.gradients import straight_through
from ..core.masking import keep_ended
from ..core.partition import Partition
from ..core.quantities import Bounded, Duration, Quantity
from ..core.types import Lengths, Values

_SHAPES = {
    2: "(batch, features)",
    3: "(batch, time, features)",
    4: "(batch, channels, height, width)",
    5: "(batch, time, channels, height, width)",
}


class Options(NamedTuple):
    """How a program is to run. Each set of options is compiled apart."""

    train: bool = False
    backend: str = "core"
    mesh: Partition | None = None
    record: bool = False
    in_chunks: bool = False
    """Whether the input is only a part of each sequence."""
    cumulative: bool = False
    """Whether a reduction over time covers the earlier chunks too."""
    for_thinc: bool = False
    """Whether gradients skip a last softmax or sigmoid, as Thinc's losses expect."""


class Record(NamedTuple):
    """Each step of a layer's neurons, if it has any, and the spikes that its queues dropped."""

    output: Array | None
    voltage: Array | None
    dropped: Array | None


class Result(NamedTuple):
    y: Any
    state: Any = ()
    statistics: Any = {}  # noqa: RUF012 (a result is never changed)
    """New running statistics by name. A nested program has them for each layer's number."""
    records: tuple[Record | None, ...] = ()
    """With `options.record`, one for each call of a layer."""
    penalty: Array | None = None
    """What is to be added to the loss."""


@dataclass(frozen=True, kw_only=True)
class Program:
    """Equal programs share their compiled code."""

    @property
    def keeps_time(self) -> bool:
        """Whether a sequence gives a sequence of the same steps, or of those and some more."""
        return True

    @property
    def takes_lengths(self) -> bool:
        """Whether steps past a sample's length leave its results as they are."""
        return True

    @property
    def has_separate_rows(self) -> bool:
        """Whether rows that pad a batch do."""
        return True

    @property
    def keeps_integers(self) -> bool:
        """Whether integer input must not become bytes or floats."""
        return False

    @property
    def draws_in_training(self) -> bool:
        """Whether it needs a key for more than the dropout of its output."""
        return False

    def check_values(self, x: Any) -> None:
        """Refuse a NumPy input that is out of range."""

    def check_differentiable(self, x: Any) -> None:
        """Refuse input for which Thinc's backprop would be wrong."""

    def apply(
        self,
        params: Any,
        state: Any,
        x: Array,
        lengths: Lengths,
        key: Any,
        options: Options,
    ) -> Result:
        raise NotImplementedError

    def __deepcopy__(self, memo: Any) -> "Program":
        return self


@dataclass(frozen=True, kw_only=True)
class LayerProgram(Program):
    """What one layer computes. Its `params` are the layer's values by name."""

    ranks: ClassVar[tuple[int, ...] | None] = (3,)
    """The ranks of input that it takes. With None, it takes and gives whatever it likes."""
    is_random: ClassVar[bool] = False
    """Whether it needs a key in prediction too."""

    def width(self, shape: tuple[int, ...]) -> int:
        """The `nI` of an input."""
        return math.prod(shape[2:]) if len(shape) > 2 else shape[-1]

    def check_shape(self, name: str, shape: tuple[int, ...], n_inputs: int | None) -> None:
        if self.ranks is not None and len(shape) not in self.ranks:
            allowed = " or ".join(_SHAPES[rank] for rank in self.ranks)
            raise ValueError(f"{name}: the input must be {allowed}; got shape {shape}")
        if n_inputs is not None and self.width(shape) != n_inputs:
            raise ValueError(
                f"{name}: the input must have nI={n_inputs} features; "
                f"got {self.width(shape)}, in shape {shape}"
            )

    def describe_quantities(self) -> dict[str, Quantity]:
        """What `params` holds, by name."""
        return {}

    @cached_property
    def quantities(self) -> dict[str, Quantity]:
        return self.describe_quantities()

    @property
    def fires(self) -> bool:
        """Whether its output is spikes, or their rates."""
        return False

    def used(self, name: str, stored: Values) -> Any:
        """The value that `apply` is given, from the stored ones. It takes NumPy arrays too."""
        kind, value = self.quantities[name], stored[name]
        if value is None or not isinstance(kind, Bounded | Duration):
            return value
        return straight_through(kind.used, value) if isinstance(value, Array) else kind.used(value)

    def prepared(self, params: Values, x: Any) -> Any:
        """The input as `init_state` and `apply` are given it. It takes NumPy arrays too."""
        return x

    def restarted(self, params: Values, state: Any, x: Array, samples: Array) -> Any:
        """`state`, with the `samples` that are True at rest. A past that is empty there is 0."""

        def like(rest: Array, now: Array) -> Array:
            return rest.astype(now.dtype) if rest.shape == now.shape else jnp.zeros_like(now)

        return keep_ended(samples, jax.tree.map(like, self.init_state(params, x), state), state)

    def init_state(self, params: Values, x: Array) -> Any:
        """The state at rest, for the batch `x`."""
        return ()

    def dropout_shape(self, y: Array) -> tuple[int, ...]:
        """That of the random draw."""
        return y.shape


def last_activation(function: Callable[[Array], Array], logits: Array, options: Options) -> Array:
    return straight_through(function, logits) if options.for_thinc else function(logits)
