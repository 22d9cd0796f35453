from dataclasses import dataclass, replace

import jax.numpy as jnp
from jax import Array
from thinc.api import Model, registry

from .. import checks
from ..bridge.program import Program
from ..bridge.storage import storable
from ..bridge.temporal import temporal_layer
from ..core.reductions import REDUCTIONS, reduce_steps
from ..core.types import Lengths, Params, State


@registry.layers("snnlayers.reduce_time.v1")
def reduce_time(how: str = "mean") -> Model:
    """Reduce each sample's valid steps, (batch, time, features) to (batch, features).

    `how` is "mean", "sum", "max", "last", or one of `Readout`'s sums of a softmax.
    """
    return temporal_layer("reduce_time", ReduceProgram(how=checks.one_of("how", how, REDUCTIONS)))


@storable
@dataclass(frozen=True, kw_only=True)
class ReduceProgram(Program):
    how: str
    keeps_time = False

    def for_chunks(self) -> "ReduceProgram":
        return replace(self, how="softmax_sum") if self.how == "softmax_votes" else self

    def apply(
        self, params: Params, state: State, x: Array, lengths: Lengths, key: Array | None
    ) -> tuple[Array, State]:
        return reduce_steps(self.how, x.astype(jnp.float32), lengths), state
