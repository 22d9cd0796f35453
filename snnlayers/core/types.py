"""The shapes that the mathematics is written in."""

from typing import Any, TypeAlias

from jax import Array
from jaxtyping import Float, Int, Shaped

Signal: TypeAlias = Shaped[Array, "batch time features"]
Frame: TypeAlias = Float[Array, "batch features"]
Weights: TypeAlias = Float[Array, "outputs inputs"]
Lengths: TypeAlias = Int[Array, " batch"] | None
"""How many leading steps of each sample are valid. None means all of them."""

Params: TypeAlias = dict[str, Array]
State: TypeAlias = dict[str, Any]
