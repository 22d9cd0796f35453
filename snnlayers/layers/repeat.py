from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
from jax import Array
from thinc.api import Model, registry

from .. import checks
from ..bridge.program import Program
from ..bridge.storage import storable
from ..bridge.temporal import temporal_layer
from ..core.types import Lengths, Params, State


@registry.layers("snnlayers.Repeat.v1")
def Repeat(n_steps: int) -> Model:
    """Hold a batch (batch, features) for `n_steps` steps, giving (batch, n_steps, features).

    Images (batch, channels, height, width) are held likewise.
    """
    return temporal_layer("Repeat", RepeatProgram(n_steps=checks.count("n_steps", n_steps)))


@storable
@dataclass(frozen=True, kw_only=True)
class RepeatProgram(Program):
    ranks: ClassVar[tuple[int, ...]] = (2, 4)
    n_steps: int

    def apply(
        self, params: Params, state: State, x: Array, lengths: Lengths, key: Array | None
    ) -> tuple[Array, State]:
        return jnp.repeat(x[:, None].astype(jnp.float32), self.n_steps, axis=1), state
