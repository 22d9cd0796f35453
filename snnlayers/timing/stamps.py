"""Timing a layer from inside a compiled step, on a CPU.

A stamp is a native call that reads the clock. The layer's arrays pass through it in place, so XLA
cannot run it before they are ready, nor anything that needs them before it.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import jax
import numpy as np
from jax import Array

from ..arrays import Host
from ..core.types import Lengths, Values
from ..programs.base import Options
from ..programs.layer import ModelProgram
from ..programs.nested import Calls, Nested
from . import log

_ROOM = 2**16  # stamps in one call
_tags: dict[tuple[str, str, int, bool], int] = {}
"""A number for each label, phase, first layer, and whether the phase ends there."""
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


def can_stamp() -> bool:
    return jax.default_backend() == "cpu" and hasattr(time, "CLOCK_MONOTONIC")


@contextmanager
def reporting() -> Iterator[None]:
    """Log the times of the programs that run to their end within the block."""
    with _ONE_AT_A_TIME:
        journal = _journal()
        journal[0] = 0
        yield
        entries, tags = journal[2 : 2 + 3 * journal[0]].reshape(-1, 3).tolist(), list(_tags)
    starts: dict[tuple, int] = {}
    for tag, seconds, nanoseconds in entries:
        (label, phase, first, is_end), now = tags[tag], seconds * 10**9 + nanoseconds
        if not is_end:
            starts[label, phase, first] = now
        elif (start := starts.pop((label, phase, first), None)) is not None:
            log.report(label, phase, (now - start) / 1e9, compiled=False)


@cache
def _journal() -> Host:
    """Compiled steps hold its address, so it lasts as long as the process."""
    journal = np.zeros(2 + 3 * _ROOM, np.int64)
    journal[1] = _ROOM
    return journal


def _stamp(tag: tuple[str, str, int, bool], arrays: Any) -> Any:
    from ..kernels.support import clock  # it loads Numba

    leaves, structure = jax.tree.flatten(arrays)
    if not leaves:
        return arrays
    with _ONE_AT_A_TIME:
        where = np.array([_journal().ctypes.data, _tags.setdefault(tag, len(_tags))], np.int64)
    shapes = [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves]
    in_place = {place + 1: place for place in range(len(leaves))}
    call = jax.ffi.ffi_call(clock.TARGET, shapes, input_output_aliases=in_place)
    return jax.tree.unflatten(structure, call(where.view(np.uint32), *leaves))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _in_forward_pass(stamp: Callable[[Any], Any], x: Array) -> Array:
    return stamp(x)


_in_forward_pass.defjvp(lambda stamp, primals, tangents: (stamp(primals[0]), tangents[0]))


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _in_backward_pass(stamp: Callable[[Any], Any], values: Any) -> Any:
    return values


_in_backward_pass.defvjp(lambda stamp, values: (values, None), lambda stamp, _, d: (stamp(d),))
