"""Timing a layer from inside a compiled step, on a CPU.

A stamp is a native call that reads the clock. The layer's arrays pass through it in place, so XLA
cannot run it before they are ready, nor anything that needs them before it.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from thinc.api import Model

from ..bridge.batches.padding import PaddedBatch
from ..core.masking import has_time, lengths_of, mask_padding
from ..core.types import Lengths, Values
from ..programs.base import Options
from ..programs.layer import ModelProgram
from ..programs.nested import Calls, Nested, lengths_for
from . import journal
from .journal import OPTIMIZER, StampedRun, Tag

_VALUES_FOR_A_RATE = 4096


@dataclass(frozen=True, kw_only=True)
class Timed(Nested):
    """Its code serves any layer of that form, so `hear` and `identity` are no part of it."""

    number: int
    hear: Callable[[StampedRun], None] = field(compare=False)
    identity: Any = field(compare=False)
    fires: bool = False
    is_profiled: bool = False

    def combine(self, calls: Calls, x: Array, lengths: Lengths, options: Options) -> Array:
        numbers = sorted(set(self.calls))
        first = numbers[0] if numbers else len(calls.params)
        forward, backward = Tag(self.number, "FORWARD"), Tag(self.number, "BACKWARD")
        uses_kernels = self.is_profiled and self._uses_kernels(calls, x, lengths, options)

        x = _in_forward_pass(forward, x, jnp.float32(0))
        # An input that nothing trained has made must not get a gradient, which takes time.
        has_gradient = any(own.trained for own in calls.params[:first])
        outer = [calls.params[number].trained for number in numbers]
        free_x, inner = _in_backward_pass(
            backward._replace(is_end=True), (x if has_gradient else None, outer)
        )
        _set_trained(calls, numbers, inner)
        y = calls.run(self.parts[0], free_x if has_gradient else x, lengths, options)
        _set_trained(calls, numbers, outer)

        rate = jnp.float32(math.nan)
        if self.fires:
            rate = _firing_rate(y, lengths_for(y, x if self.keeps_time else None, lengths))
        end = forward._replace(is_end=True, shape=y.shape, uses_kernels=uses_kernels)
        return _in_backward_pass(backward, _in_forward_pass(end, y, rate))

    def _uses_kernels(self, calls: Calls, x: Array, lengths: Lengths, options: Options) -> bool:
        part = self.parts[0]
        if isinstance(part, Nested) and has_timers(part) and len(part.calls) > 1:
            return False  # its layers say so themselves
        given = tuple(calls.params), (), x, lengths, tuple(calls.keys)
        return calls_kernels(jax.make_jaxpr(partial(part.apply, options=options))(*given))


def calls_kernels(jaxpr: Any) -> bool:
    return "buffer_callback" in str(jaxpr)


def _set_trained(calls: Calls, numbers: list[int], trained: list[Values]) -> None:
    for number, own in zip(numbers, trained, strict=True):
        calls.params[number] = calls.params[number]._replace(trained=own)


def _firing_rate(y: Array, lengths: Lengths) -> Array:
    """That of the first few samples, which costs next to nothing."""
    some = slice(max(1, _VALUES_FOR_A_RATE // max(1, math.prod(y.shape[1:]))))
    y = jax.lax.stop_gradient(y)[some].astype(jnp.float32)
    y = y if has_time(y) else y.reshape(len(y), 1, -1)
    n_steps = jnp.maximum(lengths_of(y, None if lengths is None else lengths[some]), 0)
    n_values = n_steps.sum() * float(math.prod(y.shape[2:]))
    return (mask_padding(y, None if lengths is None else n_steps).sum() / n_values).astype(y.dtype)


def timers_in(program: ModelProgram, outer: tuple[Timed, ...] = ()) -> Iterator[tuple[Timed, ...]]:
    """Each timer, after those that it is within."""
    if isinstance(program, Timed):
        yield (outer := (*outer, program))
    for part in getattr(program, "parts", ()):
        yield from timers_in(part, outer)


def has_timers(program: ModelProgram) -> bool:
    return any(timers_in(program))


def can_stamp() -> bool:
    return jax.default_backend() == "cpu" and hasattr(time, "CLOCK_MONOTONIC")


def stamp_optimizer(program: ModelProgram, arrays: Any, is_end: bool) -> Any:
    """A profile times the optimizer too."""
    if not any(path[-1].is_profiled for path in timers_in(program)):
        return arrays
    return _stamp(Tag(OPTIMIZER, "", is_end), arrays)


@contextmanager
def reporting(
    program: ModelProgram, model: Model, padded: PaddedBatch, n_batches: int
) -> Iterator[None]:
    """Hand on the times of the steps that run to their end within the block."""
    if not (paths := list(timers_in(program))):
        yield
        return
    with journal.reading() as found:
        yield
    spans = [one._replace(shape=padded.true_shape(one.shape, n_batches)) for one in found]
    n_steps = min((len(one.starts) for one in spans), default=0)
    for hear in dict.fromkeys(path[-1].hear for path in paths if n_steps):
        own = [
            [timed for timed in path if timed.hear == hear]
            for path in paths
            if path[-1].hear == hear
        ]
        timers = [(path[-1], path[-2].number if path[1:] else None) for path in own]
        hear(StampedRun(timers, spans, n_steps, model, partial(padded.first_of, n_batches)))


def _stamp(tag: Tag, arrays: Any, figure: Any = 0.0) -> Any:
    from ..kernels.support import clock  # it loads Numba

    leaves, structure = jax.tree.flatten(arrays)
    if not leaves:
        return arrays
    shapes = [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves]
    in_place = {place + 2: place for place in range(len(leaves))}
    call = jax.ffi.ffi_call(clock.TARGET, shapes, input_output_aliases=in_place)
    words = jnp.full(2, figure, jnp.float32)
    return jax.tree.unflatten(structure, call(journal.address_for(tag), words, *leaves))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _in_forward_pass(tag: Tag, x: Array, figure: Array) -> Array:
    return _stamp(tag, x, figure)


_in_forward_pass.defjvp(lambda tag, primals, tangents: (_stamp(tag, *primals), tangents[0]))


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _in_backward_pass(tag: Tag, values: Any) -> Any:
    return values


_in_backward_pass.defvjp(lambda tag, values: (values, None), lambda tag, _, d: (_stamp(tag, d),))
