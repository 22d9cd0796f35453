"""Timing a layer from inside a compiled step, on a CPU.

A stamp is a callback that reads the clock. The layer's arrays pass through it in place, so XLA
cannot run it before they are ready, nor anything that needs them before it.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any

import jax
from jax import Array
from jax.experimental.buffer_callback import buffer_callback

from ..core.types import Lengths, Values
from ..programs.base import Options
from ..programs.layer import ModelProgram
from ..programs.nested import Calls, Nested
from . import log

_stamps: list[tuple[str, str, int, bool, float]] = []
"""A label, a phase, the layer's first number, whether the phase ends there, and the time."""
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True, kw_only=True)
class Timed(Nested):
    label: str

    def combine(self, calls: Calls, x: Array, lengths: Lengths, options: Options) -> Array:
        numbers = sorted(set(self.calls))
        first = numbers[0] if numbers else len(calls.params)

        def stamp(phase: str, is_end: bool) -> Callable[[Any], Any]:
            return partial(_stamp, (self.label, phase, first, is_end))

        x = _in_forward_pass(stamp("FORWARD", False), x)
        # An input that nothing trained has made must not get a gradient, which takes time.
        has_gradient = any(own.trained for own in calls.params[:first])
        outer = [calls.params[number].trained for number in numbers]
        free_x, inner = _in_backward_pass(
            stamp("BACKWARD", True), (x if has_gradient else None, outer)
        )
        _set_trained(calls, numbers, inner)
        y = calls.run(self.parts[0], free_x if has_gradient else x, lengths, options)
        _set_trained(calls, numbers, outer)
        return _in_backward_pass(
            stamp("BACKWARD", False), _in_forward_pass(stamp("FORWARD", True), y)
        )


def _set_trained(calls: Calls, numbers: list[int], trained: list[Values]) -> None:
    for number, own in zip(numbers, trained, strict=True):
        calls.params[number] = calls.params[number]._replace(trained=own)


def has_timers(program: ModelProgram) -> bool:
    return isinstance(program, Timed) or any(map(has_timers, getattr(program, "parts", ())))


@contextmanager
def reporting() -> Iterator[None]:
    """Log the times of the programs that run to their end within the block."""
    with _ONE_AT_A_TIME:
        _stamps.clear()
        yield
        taken = list(_stamps)
    starts: dict[tuple, float] = {}
    for label, phase, number, is_end, time in taken:
        key = label, phase, number
        if not is_end:
            starts[key] = time
        elif (start := starts.pop(key, None)) is not None:
            log.report(label, phase, time - start, compiled=False)


def _stamp(tag: tuple[str, str, int, bool], arrays: Any) -> Any:
    leaves, structure = jax.tree.flatten(arrays)
    if not leaves:
        return arrays

    def note(*_: Any) -> None:
        _stamps.append((*tag, perf_counter()))

    shapes = [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves]
    in_place = {place: place for place in range(len(leaves))}
    return jax.tree.unflatten(
        structure, buffer_callback(note, shapes, input_output_aliases=in_place)(*leaves)
    )


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _in_forward_pass(stamp: Callable[[Any], Any], x: Array) -> Array:
    return stamp(x)


_in_forward_pass.defjvp(lambda stamp, primals, tangents: (stamp(primals[0]), tangents[0]))


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _in_backward_pass(stamp: Callable[[Any], Any], values: Any) -> Any:
    return values


_in_backward_pass.defvjp(lambda stamp, values: (values, None), lambda stamp, _, d: (stamp(d),))
