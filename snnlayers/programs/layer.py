"""One layer of a lowered model. Whatever must hold on every route is done here."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from ..core.limits import check_fits
from ..core.signals.regularizing import rate_penalty
from ..core.synapses.delayed import DELAY_TAPS
from ..core.types import Lengths, Values
from .base import LayerProgram, Options, Program, Result


class LayerParams(NamedTuple):
    """A layer's values as they are stored. Those that are frozen are among the `fixed` ones."""

    trained: Values
    statistics: Values
    fixed: Values
    dropout_rate: Any = None
    rate_penalty: Any = None
    """The target and the strength."""
    delay_taps: Any = None


class Restarting(NamedTuple):
    """A layer's state, of which the `samples` that are True are to go back to rest first."""

    state: Any
    samples: Any


Params: TypeAlias = tuple[LayerParams, ...]
"""A whole model's, by layer number. A layer that is called twice is there once."""

States: TypeAlias = tuple[Any, ...]
"""One for each call of a layer, in their order. Those that are None, or missing, are at rest."""

Keys: TypeAlias = tuple[Any, ...]
"""By layer number, so that a layer draws the same numbers on every route. Others have None."""


@dataclass(frozen=True, kw_only=True)
class ModelProgram(Program):
    """A model or a part of one, which takes the whole model's `Params` and `Keys`.

    Its `lengths` are -1 for rows that only pad the batch, and 1 for others that have no steps.
    """

    @property
    def calls(self) -> tuple[int, ...]:
        """The numbers of the layers that it calls, in order."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Layer(ModelProgram):
    """The one runner of a `LayerProgram`: bounds, state, dropout, penalty and statistics."""

    program: LayerProgram
    number: int
    n_inputs: int | None = None
    name: str = field(default="", compare=False)

    def __hash__(self) -> int:
        """It is taken at every call, and all of the program's settings would take too long."""
        return hash((type(self.program), self.number, self.n_inputs))

    @property
    def calls(self) -> tuple[int, ...]:
        return (self.number,)

    @property
    def keeps_time(self) -> bool:
        return self.program.keeps_time

    @property
    def takes_lengths(self) -> bool:
        return self.program.takes_lengths

    @property
    def has_separate_rows(self) -> bool:
        return self.program.has_separate_rows

    @property
    def keeps_integers(self) -> bool:
        return self.program.keeps_integers

    def check_values(self, x: Any) -> None:
        self.program.check_values(x)

    def check_differentiable(self, x: Any) -> None:
        self.program.check_differentiable(x)

    def apply(
        self,
        params: Params,
        state: States,
        x: Array,
        lengths: Lengths,
        key: Keys,
        options: Options,
    ) -> Result:
        program, own, own_key = self.program, params[self.number], key[self.number]
        if program.ranks is not None:
            program.check_shape(self.name, x.shape, self.n_inputs)
        stored = own.trained | own.statistics | own.fixed
        values = stored | {name: program.used(name, stored) for name in program.quantities}
        if own.delay_taps is not None:
            values[DELAY_TAPS] = own.delay_taps
        x, before = program.prepared(values, x), state[0] if state else None
        if before is None:
            before = program.init_state(values, x)
        elif isinstance(before, Restarting):
            before = program.restarted(values, before.state, x, before.samples)
        lengths = None if lengths is None else jnp.maximum(lengths, 0)

        y, after, statistics, records, _ = program.apply(
            values, before, x, lengths, own_key, options
        )
        if program.ranks is not None:
            check_fits(f"an output of shape {y.shape}", 2 * math.prod(y.shape))
        if options.train and own.dropout_rate is not None:
            keep = (
                jax.random.uniform(own_key, program.dropout_shape(y), jnp.float32)
                >= own.dropout_rate
            )
            y = y * (keep / (1 - own.dropout_rate))
        updated = {name: statistics[name] for name in own.statistics} if statistics else {}
        return Result(
            y,
            (after,),
            {self.number: updated} if updated else {},
            (records or (None,)) if options.record else (),
            None if own.rate_penalty is None else rate_penalty(y, lengths, *own.rate_penalty),
        )
