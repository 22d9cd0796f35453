"""The programs that turn values into spikes, or hold them over time."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from ..core.limits import check_fits
from ..core.masking import lengths_of, mask_padding
from ..core.signals import codes
from ..core.types import Lengths, Values
from .base import LayerProgram, Options, Result


@dataclass(frozen=True, kw_only=True)
class _UnitProgram(LayerProgram):
    n_steps: int

    def check_values(self, x: Any) -> None:
        if x.size and not (x.min() >= 0 and x.max() <= 1):
            raise ValueError(
                f"values to encode must be from 0 to 1; got {x.min():g} to {x.max():g}"
            )


@dataclass(frozen=True, kw_only=True)
class RateProgram(_UnitProgram):
    ranks = (2, 3, 4, 5)
    is_random = True
    max_rate: float

    def apply(
        self,
        params: Values,
        state: Any,
        x: Array,
        lengths: Lengths,
        key: Array | None,
        options: Options,
    ) -> Result:
        held = self.n_steps if x.ndim in (2, 4) else None
        assert key is not None
        return Result(codes.rate_code(x, key, held, self.max_rate))


@dataclass(frozen=True, kw_only=True)
class LatencyProgram(_UnitProgram):
    ranks = (2, 4)

    def apply(
        self,
        params: Values,
        state: Any,
        x: Array,
        lengths: Lengths,
        key: Array | None,
        options: Options,
    ) -> Result:
        return Result(codes.latency_code(x, self.n_steps))


class DeltaState(NamedTuple):
    origin: Array
    level: Array
    has_begun: Array


@dataclass(frozen=True, kw_only=True)
class DeltaProgram(LayerProgram):
    threshold: float

    def init_state(self, params: Values, x: Array) -> Any:
        zeros = jnp.zeros(x.shape[::2], jnp.float32)
        return DeltaState(zeros, zeros, jnp.zeros(len(x), bool))

    def apply(
        self,
        params: Values,
        state: Any,
        x: Array,
        lengths: Lengths,
        key: Array | None,
        options: Options,
    ) -> Result:
        x = x.astype(jnp.float32)
        origin = jnp.where(state.has_begun[:, None], state.origin, x[:, 0])
        y, level = codes.delta_code(x, origin, state.level, self.threshold, lengths)
        has_begun = state.has_begun | (lengths_of(x, lengths) > 0)
        return Result(y, DeltaState(origin, level, has_begun))


@dataclass(frozen=True, kw_only=True)
class PopulationProgram(LayerProgram):
    ranks = (2, 3)
    n_neurons: int
    low: float
    high: float

    def apply(
        self,
        params: Values,
        state: Any,
        x: Array,
        lengths: Lengths,
        key: Array | None,
        options: Options,
    ) -> Result:
        return Result(
            codes.population_code(x.astype(jnp.float32), self.n_neurons, self.low, self.high)
        )


@dataclass(frozen=True, kw_only=True)
class RepeatProgram(LayerProgram):
    ranks = (2, 4)
    n_steps: int

    def apply(
        self,
        params: Values,
        state: Any,
        x: Array,
        lengths: Lengths,
        key: Array | None,
        options: Options,
    ) -> Result:
        return Result(jnp.repeat(x[:, None].astype(jnp.float32), self.n_steps, axis=1))


@dataclass(frozen=True, kw_only=True)
class PadProgram(LayerProgram):
    ranks = (3, 5)
    duration: float
    dt: float

    @property
    def n_added(self) -> int:
        return round(self.duration / self.dt)

    def apply(
        self,
        params: Values,
        state: Any,
        x: Array,
        lengths: Lengths,
        key: Array | None,
        options: Options,
    ) -> Result:
        n_steps = 0 if options.in_chunks else self.n_added
        check_fits(f"{self.duration:g} ms of silence", n_steps * x[:, :1].size)
        widths = (0, 0), (0, n_steps), *[(0, 0)] * (x.ndim - 2)
        return Result(jnp.pad(mask_padding(x, lengths).astype(jnp.float32), widths))
