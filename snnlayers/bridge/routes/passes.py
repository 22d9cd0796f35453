"""A program's compiled forward and backward passes, with NumPy on the outside."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, TypeAlias

import jax
import numpy as np
from jax import Array

from ...arrays import Host
from ...core.gradients import adding_to_loss
from ...core.types import Values
from ...programs.base import Options, Result
from ...programs.layer import ModelProgram, Params, States
from .placement import Arguments, Placement

Backward: TypeAlias = Callable[[Host], tuple[Sequence[Values], Host | None]]

MOST_COMPILED = 160
"""How many pairs of a layer and an input shape keep their code, at about 6 MB and 100 maps each."""

WATCHER: ContextVar[Callable[[Any, tuple], None] | None] = ContextVar(
    "snnlayers_watcher", default=None
)
"""Told of each compiled pass and its arguments."""


@jax.tree_util.register_dataclass
@dataclass
class _Pullback:
    """JAX's pullback, with None wherever it kept the input, which XLA would have to copy."""

    residuals: list[Any]
    structure: Any = field(metadata={"static": True})


def run_passes(
    program: ModelProgram,
    placement: Placement,
    options: Options,
    given: Arguments,
    state: States,
    needs_dx: bool,
) -> tuple[Result, Backward]:
    """Every pass is waited for, since JAX may be reading the caller's own buffers.

    The backward pass reads `given.x` again, so it must stay as it is until then.
    """
    passes, pullback = _passes(program, placement, given.x.shape), None
    inputs = given.params, state, given.x, given.lengths, given.keys
    if options.train:
        result, pullback = _call(passes.forward, options, needs_dx, *inputs)
    else:
        result = _call(passes.predict, options, *inputs)
    dtype = result.y.dtype

    def backward(dy: Host) -> tuple[Sequence[Values], Host | None]:
        kept = pullback or passes.forward(options, needs_dx, *inputs)[1]
        gradients, dx = _call(passes.backward, kept, given.x, given.send(np.asarray(dy, dtype)))
        on_host = [{name: np.asarray(g) for name, g in own.items()} for own in gradients]
        return on_host, given.fetch(dx) if needs_dx else None

    return Result(given.fetch(result.y), *result[1:]), backward


class _Passes:
    """The jitted passes for one shape of input. JAX frees their code when they are dropped."""

    def __init__(self, program: ModelProgram, placement: Placement, shape: tuple[int, ...]) -> None:
        def predict(options: Options, params: Params, state: States, x: Any, *rest: Any) -> Result:
            y, state, statistics, records, penalty = program.apply(params, state, x, *rest, options)  # type: ignore[call-arg]
            y = y if penalty is None else adding_to_loss(y, penalty)
            state = state if options.in_chunks else ()
            return Result(placement.by_rows(y), state, placement.summed(statistics), records)

        def forward(
            options: Options, needs_dx: bool, params: Params, state: States, x: Any, *rest: Any
        ) -> tuple:
            def output(trained: list[Values], free_x: Any) -> tuple[Array, Result]:
                free = tuple(
                    own._replace(trained=t) for own, t in zip(params, trained, strict=True)
                )
                result = predict(options, free, state, free_x if needs_dx else x, *rest)
                return result.y, result._replace(y=None)

            trained = [own.trained for own in params]
            y, pull_back, result = jax.vjp(output, trained, x if needs_dx else None, has_aux=True)
            kept, structure = jax.tree.flatten(pull_back)
            return result._replace(y=y), _Pullback(
                [None if leaf is x else leaf for leaf in kept], structure
            )

        def backward(pullback: _Pullback, x: Any, dy: Any) -> Any:
            kept = [x if leaf is None else leaf for leaf in pullback.residuals]
            gradients, dx = jax.tree.unflatten(pullback.structure, kept)(dy)
            return placement.summed(gradients), placement.by_rows(dx)

        self.predict = jax.jit(predict, static_argnums=0)
        self.forward = jax.jit(forward, static_argnums=(0, 1))
        self.backward = jax.jit(backward)


_passes = lru_cache(maxsize=MOST_COMPILED)(_Passes)


def _call(jitted: Any, *args: Any) -> Any:
    if (watch := WATCHER.get()) is not None:
        watch(jitted, args)
    return jitted(*args)
