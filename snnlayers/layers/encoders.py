"""The layers that turn values into spikes."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array
from thinc.api import Model, registry

from .. import checks
from ..bridge.program import Program
from ..bridge.storage import storable
from ..bridge.temporal import temporal_layer
from ..core import codes
from ..core.masking import lengths_of
from ..core.types import Lengths, Params, State


@registry.layers("snnlayers.RateEncoder.v1")
def RateEncoder(n_steps: int = 25, *, max_rate: float = 1.0) -> Model:
    """Values from 0 to 1 as random spikes, with a chance of `max_rate * x` at each step.

    Rows (batch, features) and images (batch, channels, height, width) are held for `n_steps`.
    A sequence keeps its own steps. The gradient is that of the chance.
    """
    if checks.positive("max_rate", max_rate) > 1:
        raise ValueError(f"max_rate must be at most 1 spike per step; got {max_rate!r}")
    program = RateProgram(n_steps=checks.count("n_steps", n_steps), max_rate=float(max_rate))
    return temporal_layer("RateEncoder", program)


@registry.layers("snnlayers.LatencyEncoder.v1")
def LatencyEncoder(n_steps: int = 25) -> Model:
    """Rows or images of values from 0 to 1 as one spike each, at step `(1 - x) * (n_steps - 1)`.

    Exactly 0 gives no spike. It passes no gradient.
    """
    return temporal_layer(
        "LatencyEncoder", LatencyProgram(n_steps=checks.count("n_steps", n_steps))
    )


@registry.layers("snnlayers.DeltaEncoder.v1")
def DeltaEncoder(threshold: float = 0.1) -> Model:
    """A signal (batch, time, n) as counts (batch, time, 2 n) of its rises, then of its falls.

    Each is by `threshold`, from the first step's value on. It passes no gradient.
    """
    return temporal_layer(
        "DeltaEncoder", DeltaProgram(threshold=checks.positive("threshold", threshold))
    )


@registry.layers("snnlayers.PopulationEncoder.v1")
def PopulationEncoder(n_neurons: int = 8, *, low: float = 0.0, high: float = 1.0) -> Model:
    """Each value as `n_neurons` Gaussian tuning curves from `low` to `high`, each from 0 to 1.

    Follow it by a rate or latency encoder, or use it as a current.
    """
    checks.positive("high - low", high - low)
    size = checks.count("n_neurons", n_neurons, least=2)
    program = PopulationProgram(n_neurons=size, low=float(low), high=float(high))
    return temporal_layer("PopulationEncoder", program)


@dataclass(frozen=True, kw_only=True)
class _UnitProgram(Program):
    n_steps: int

    def check_values(self, x: Any) -> None:
        if x.size and not (x.min() >= 0 and x.max() <= 1):
            raise ValueError(
                f"values to encode must be from 0 to 1; got {x.min():g} to {x.max():g}"
            )


@storable
@dataclass(frozen=True, kw_only=True)
class RateProgram(_UnitProgram):
    ranks: ClassVar[tuple[int, ...]] = (2, 3, 4, 5)
    is_random = True
    max_rate: float

    def apply(
        self, params: Params, state: State, x: Array, lengths: Lengths, key: Array | None
    ) -> tuple[Array, State]:
        held = self.n_steps if x.ndim in (2, 4) else None
        return codes.rate_code(x, params["noise_key"], held, self.max_rate), state


@storable
@dataclass(frozen=True, kw_only=True)
class LatencyProgram(_UnitProgram):
    ranks: ClassVar[tuple[int, ...]] = (2, 4)

    def apply(
        self, params: Params, state: State, x: Array, lengths: Lengths, key: Array | None
    ) -> tuple[Array, State]:
        return codes.latency_code(x, self.n_steps), state


@storable
@dataclass(frozen=True, kw_only=True)
class DeltaProgram(Program):
    threshold: float

    def init_state(self, params: Params, x: Array) -> State:
        zeros = jnp.zeros(x.shape[::2], jnp.float32)
        return {"origin": zeros, "level": zeros, "has_begun": jnp.zeros(len(x), bool)}

    def apply(
        self, params: Params, state: State, x: Array, lengths: Lengths, key: Array | None
    ) -> tuple[Array, State]:
        x = x.astype(jnp.float32)
        origin = jnp.where(state["has_begun"][:, None], state["origin"], x[:, 0])
        y, level = codes.delta_code(x, origin, state["level"], self.threshold, lengths)
        has_begun = state["has_begun"] | (lengths_of(x, lengths) > 0)
        return y, {"origin": origin, "level": level, "has_begun": has_begun}


@storable
@dataclass(frozen=True, kw_only=True)
class PopulationProgram(Program):
    ranks: ClassVar[tuple[int, ...]] = (2, 3)
    n_neurons: int
    low: float
    high: float

    def apply(
        self, params: Params, state: State, x: Array, lengths: Lengths, key: Array | None
    ) -> tuple[Array, State]:
        return codes.population_code(
            x.astype(jnp.float32), self.n_neurons, self.low, self.high
        ), state
