"""The loops over time, forward and backward, for any neuron from `elementwise`."""

from numba import types

from ..support.compiling import kernel, reads, writes
from ..support.memory import Floats, Ints
from ..support.simd import (
    LINE,
    NARROW,
    TILE,
    address,
    item,
    load_clipped,
    multiply_add,
    prefetch,
    store,
    zeros,
)
from ..synapses.products import add_event_rows, add_product, find_events
from .elementwise import call_rows
from .emitting import LANES

_FUNCTION, _LENGTHS = types.intp, reads(1, types.int32)
_SIDE_BY_SIDE = 4  # a narrow step would wait for the one before it, so samples take turns
_AHEAD = 3
_EVENTS = (writes(1, types.int32), writes(1, types.int32), writes(1))


@kernel((_FUNCTION, reads(2), writes(3), reads(3), _LENGTHS, writes(3)))
def run(
    step: int, coefficients: Floats, state: Floats, current: Floats, lengths: Ints, y: Floats
) -> None:
    """Advance `state` (sample, variable, neuron) through each sample's valid steps."""
    width, stride, fixed = y.shape[2], coefficients.shape[1], address(coefficients, (0, 0))
    together = _SIDE_BY_SIDE if width <= NARROW else 1
    for top in range(0, len(lengths), together):
        for t in range(max(lengths[top : top + together])):
            for i in range(top, min(top + together, len(lengths))):
                if t < item(lengths, (i,)):
                    now = address(state, (i, 0, 0))
                    rows = fixed, now, address(current, (i, t, 0)), address(y, (i, t, 0)), now
                    call_rows(step, width, stride, rows)


@kernel(
    (_FUNCTION, reads(2), writes(3), writes(3), _LENGTHS, writes(3), reads(2), reads(2), *_EVENTS)
)
def run_with_feedback(
    step: int,
    coefficients: Floats,
    state: Floats,
    current: Floats,
    lengths: Ints,
    y: Floats,
    table: Floats,
    earlier: Floats,
    starts: Ints,
    senders: Ints,
    values: Floats,
) -> None:
    """Like `run`, adding to `current` the outputs of the step before, weighed by `table`."""
    width, stride, fixed = y.shape[2], coefficients.shape[1], address(coefficients, (0, 0))
    for i in range(len(lengths)):
        now = address(state, (i, 0, 0))
        for t in range(lengths[i]):
            find_events(y[i, t - 1 : t] if t else earlier[i : i + 1], starts, senders, values)
            drive = current[i, t : t + 1]
            add_event_rows(starts, senders, values, table, drive, drive)
            rows = fixed, now, address(current, (i, t, 0)), address(y, (i, t, 0)), now
            call_rows(step, width, stride, rows)


@kernel((_FUNCTION, reads(2), writes(4), reads(3), _LENGTHS, reads(3), writes(3)))
def replay(
    step: int,
    coefficients: Floats,
    trace: Floats,
    current: Floats,
    lengths: Ints,
    state: Floats,
    y: Floats,
) -> None:
    """Run the samples again from `state`, and keep each step's state in `trace`.

    That costs less than keeping every state variable in memory from the forward pass.
    """
    width, stride, fixed = current.shape[2], coefficients.shape[1], address(coefficients, (0, 0))
    for i in range(len(lengths)):
        for variable in range(state.shape[1]):
            for first in range(0, width, LANES):
                store(
                    trace, (i, 0, variable, first), load_clipped(state, (i, variable, first), LANES)
                )
    together = _SIDE_BY_SIDE if width <= NARROW else 1
    for top in range(0, len(lengths), together):
        for t in range(max(lengths[top : top + together])):
            for i in range(top, min(top + together, len(lengths))):
                if t < item(lengths, (i,)):
                    before, after = address(trace, (i, t, 0, 0)), address(trace, (i, t + 1, 0, 0))
                    rows = fixed, before, address(current, (i, t, 0)), address(y, (i, t, 0)), after
                    call_rows(step, width, stride, rows)


@kernel(
    (
        *(_FUNCTION, reads(2), reads(4), reads(3), _LENGTHS, reads(3)),
        *(writes(3), writes(2), writes(3), reads(2), writes(2), writes(2)),
    )
)
def run_backward(
    adjoint: int,
    coefficients: Floats,
    trace: Floats,
    current: Floats,
    lengths: Ints,
    dy: Floats,
    d_state: Floats,
    sums: Floats,
    d_current: Floats,
    table: Floats,
    returning: Floats,
    d_spikes: Floats,
) -> None:
    """Go back through the `trace` from `replay`.

    With feedback, `table` holds its weights, `returning` the gradient that it brings to the latest
    outputs, and `d_spikes` is room to work in.
    """
    width, stride, fixed = dy.shape[2], coefficients.shape[1], address(coefficients, (0, 0))
    gathered, has_feedback = address(sums, (0, 0)), len(table) > 0
    for t in range(max(lengths) - 1, -1, -1):
        for i in range(len(lengths)):
            if t >= lengths[i]:
                continue
            for first in range(0, width if t >= _AHEAD else 0, LINE):
                prefetch(dy, (i, t - _AHEAD, first))
            error = address(dy, (i, t, 0))
            if has_feedback:
                for first in range(0, width, TILE):
                    own = load_clipped(dy, (i, t, first), TILE)
                    fed_back = load_clipped(returning, (i, first), TILE)
                    store(d_spikes, (i, first), multiply_add(types.float32(1), own, fed_back))
                    store(returning, (i, first), zeros(TILE))
                error = address(d_spikes, (i, 0))
            before, drive = address(trace, (i, t, 0, 0)), address(current, (i, t, 0))
            later, d_drive = address(d_state, (i, 0, 0)), address(d_current, (i, t, 0))
            groups = fixed, before, drive, error, later, gathered, d_drive, later, gathered
            call_rows(adjoint, width, stride, groups)
        if has_feedback:
            add_product(d_current[:, t, :width], table, returning, returning)


@kernel(
    (
        *(_FUNCTION, _FUNCTION, reads(2), reads(3), reads(3), _LENGTHS, reads(3)),
        *(writes(3), writes(2), writes(3), writes(4), writes(3)),
    )
)
def replay_and_go_back(
    step: int,
    adjoint: int,
    coefficients: Floats,
    state: Floats,
    current: Floats,
    lengths: Ints,
    dy: Floats,
    d_state: Floats,
    sums: Floats,
    d_current: Floats,
    trace: Floats,
    y: Floats,
) -> None:
    """`replay` and `run_backward` without feedback, on as many samples at once as `trace` holds."""
    nothing = sums[:0]
    for first in range(0, len(lengths), len(trace)):
        part = slice(first, first + len(trace))
        replay(step, coefficients, trace, current[part], lengths[part], state[part], y)
        given = coefficients, trace, current[part], lengths[part], dy[part]
        found = d_state[part], sums, d_current[part]
        run_backward(adjoint, *given, *found, nothing, nothing, nothing)
