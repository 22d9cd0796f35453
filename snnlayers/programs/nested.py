"""Programs made of programs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..core.masking import has_time, valid_steps
from ..core.types import Lengths
from .base import Options, Result
from .layer import Keys, ModelProgram, Params, States


class Calls:
    """Hands each part its state and its key, and gathers the parts' results into one."""

    def __init__(self, params: Params, state: States, keys: Keys) -> None:
        self.params, self.state, self.keys = list(params), state, list(keys)
        self.gathered = Result(None)

    def run(self, part: ModelProgram, x: Array, lengths: Lengths, options: Options) -> Array:
        _, done, statistics, records, penalty = self.gathered
        if options.for_thinc and options.train:
            part.check_differentiable(x)
        keys = tuple(self.keys)
        new = part.apply(tuple(self.params), self.state[len(done) :], x, lengths, keys, options)
        # A layer that is called again gets other random numbers, and its new statistics.
        for number in set(part.calls):
            if keys[number] is not None:
                self.keys[number] = jax.random.fold_in(keys[number], len(done + new.state))
        for number, updated in new.statistics.items():
            self.params[number] = self.params[number]._replace(statistics=updated)
        if new.penalty is not None:
            penalty = new.penalty if penalty is None else penalty + new.penalty
        self.gathered = Result(
            None, done + new.state, statistics | new.statistics, records + new.records, penalty
        )
        return new.y

    def result(self, y: Array) -> Result:
        return self.gathered._replace(y=y)


@dataclass(frozen=True, kw_only=True)
class Nested(ModelProgram):
    parts: tuple[ModelProgram, ...]

    @property
    def calls(self) -> tuple[int, ...]:
        return tuple(number for part in self.parts for number in part.calls)

    @property
    def keeps_time(self) -> bool:
        return all(part.keeps_time for part in self.parts)

    @property
    def takes_lengths(self) -> bool:
        return all(part.takes_lengths for part in self.parts)

    @property
    def has_separate_rows(self) -> bool:
        return all(part.has_separate_rows for part in self.parts)

    @property
    def given_the_input(self) -> tuple[ModelProgram, ...]:
        return self.parts

    @property
    def keeps_integers(self) -> bool:
        return any(part.keeps_integers for part in self.given_the_input)

    def check_values(self, x: Any) -> None:
        for part in self.given_the_input:
            part.check_values(x)

    def apply(
        self,
        params: Params,
        state: States,
        x: Array,
        lengths: Lengths,
        key: Keys,
        options: Options,
    ) -> Result:
        calls = Calls(params, state, key)
        return calls.result(self.combine(calls, x, lengths, options))

    def combine(self, calls: Calls, x: Array, lengths: Lengths, options: Options) -> Array:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Chain(Nested):
    @property
    def given_the_input(self) -> tuple[ModelProgram, ...]:
        return self.parts[:1]

    @property
    def takes_lengths(self) -> bool:
        """What comes after a reduction over time meets no padded steps."""
        for part in self.parts:
            if not (part.takes_lengths and part.keeps_time):
                return part.takes_lengths
        return True

    def combine(self, calls: Calls, x: Array, lengths: Lengths, options: Options) -> Array:
        for part in self.parts:
            y = calls.run(part, x, lengths, options)
            x, lengths = y, lengths_for(y, x if part.keeps_time else None, lengths)
        return x


@dataclass(frozen=True, kw_only=True)
class Residual(Nested):
    def combine(self, calls: Calls, x: Array, lengths: Lengths, options: Options) -> Array:
        return x + calls.run(self.parts[0], x, lengths, options)


@dataclass(frozen=True, kw_only=True)
class Parallel(Nested):
    """`join(jnp, names, outputs)` makes one output of the parts'."""

    join: Callable[[Any, Sequence[str], list[Any]], Any]
    names: tuple[str, ...] = field(compare=False)

    def combine(self, calls: Calls, x: Array, lengths: Lengths, options: Options) -> Array:
        return self.join(
            jnp, self.names, [calls.run(part, x, lengths, options) for part in self.parts]
        )


@dataclass(frozen=True, kw_only=True)
class AtEachStep(Nested):
    """Its part takes rows. Steps past a sample's length are rows that pad its batch."""

    @property
    def keeps_time(self) -> bool:
        return True

    @property
    def takes_lengths(self) -> bool:
        return self.has_separate_rows

    @property
    def keeps_integers(self) -> bool:
        return False

    def combine(self, calls: Calls, x: Array, lengths: Lengths, options: Options) -> Array:
        check_is_sequence(x.shape)
        rows = x.reshape(math.prod(x.shape[:2]), x.shape[2]).astype(jnp.float32)
        if lengths is not None:
            lengths = jnp.where(valid_steps(lengths, x.shape[1]).ravel(), 1, -1)
        y = calls.run(self.parts[0], rows, lengths, options)
        return y.reshape(*x.shape[:2], y.shape[1])


def check_is_sequence(shape: tuple[int, ...]) -> None:
    if len(shape) != 3:
        raise ValueError(f"with_time: the input must be (batch, time, features); got shape {shape}")


def lengths_for(y: Array, source: Array | None, lengths: Lengths) -> Lengths:
    """Those of `y`. It has the steps of its `source` and any that were added, or is whole."""
    if lengths is None or not y.ndim or len(y) != len(lengths):
        return None
    if source is not None and has_time(source) and has_time(y):
        added = y.shape[1] - source.shape[1]
        return jnp.where(lengths < 0, -1, lengths + added) if added else lengths
    return jnp.where(lengths < 0, -1, y.shape[1] if has_time(y) else 1)


def joined(xp: Any, names: Sequence[str], outputs: list[Any]) -> Any:
    """Along the features or, for images, the channels."""
    axis = feature_axis(outputs[0])
    if len({y.shape[:axis] + y.shape[axis + 1 :] for y in outputs}) > 1:
        raise _mismatch(
            "concatenate", "may differ only in their features or channels", names, outputs
        )
    return xp.concatenate(outputs, axis)


def added(xp: Any, names: Sequence[str], outputs: list[Any]) -> Any:
    if len({y.shape for y in outputs}) > 1:
        raise _mismatch("add", "must have one shape", names, outputs)
    return reduce(xp.add, [y.astype(np.float32, copy=False) for y in outputs])


def feature_axis(y: Any) -> int:
    return 2 if has_time(y) else 1


def _mismatch(kind: str, rule: str, names: Sequence[str], outputs: list[Any]) -> ValueError:
    found = ", ".join(f"{y.shape} from {name}" for name, y in zip(names, outputs, strict=True))
    return ValueError(f"{kind}: the layers' outputs {rule}; got {found}")
