"""The shapes that the mathematics is written in."""

from typing import Any, TypeAlias

from jax import Array
from jaxtyping import Float, Int, Shaped

Signal: TypeAlias = Shaped[Array, "batch time features"]
Frame: TypeAlias = Float[Array, "batch features"]
Weights: TypeAlias = Float[Array, "outputs inputs"]
Lengths: TypeAlias = Int[Array, " batch"] | None
"""How many leading steps of each sample are valid. None means all of them."""

Values: TypeAlias = dict[str, Any]
"""Arrays under the names that users know, such as "W" and "tau_mem"."""
LineState: TypeAlias = dict[str, Any]
"""What a delay line holds. Its policy fixes the keys."""
