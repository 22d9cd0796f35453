"""The loops over time for feedback with delays.

Spikes are sparse, so each is scattered to where it will arrive. Gradients are dense, and are
gathered from trains, as in `offsets`. One vector holds a step of eight samples or, for fewer
samples, several steps: as many as the shortest delay lets be known in advance.
"""

from numba import types

from ..neurons.elementwise import call_rows
from ..support.compiling import kernel, reads, writes
from ..support.memory import Floats, Ints
from ..support.simd import address, item, load, multiply_add, store, zeros
from ..support.threads import GROUP

_FUNCTION, _LENGTHS, _OFFSETS = types.intp, reads(1, types.int32), reads(2, types.int32)
_SOURCES = 32  # what this many trains are read at stays in the first-level cache
_SYNAPSES = (reads(2), _OFFSETS, types.intp, writes(2), writes(2))


@kernel((reads(2), reads(2), _OFFSETS, types.intp, writes(2)))
def _gather(trains: Floats, weight: Floats, offset: Ints, q: int, out: Floats) -> None:
    """`out[o, k] = sum_i weight[o, i] * trains[i, q + k + offset[o, i]]`, by fours."""
    last, n_sources = len(weight) - 1, weight.shape[1]
    for target in range(last + 1):
        store(out, (target, 0), zeros(GROUP))
    for first in range(0, n_sources, _SOURCES):
        for a in range(0, last + 1, 4):
            b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
            sum_a, sum_b = load(out, (a, 0), GROUP), load(out, (b, 0), GROUP)
            sum_c, sum_d = load(out, (c, 0), GROUP), load(out, (d, 0), GROUP)
            for i in range(first, min(first + _SOURCES, n_sources)):
                sent = load(trains, (i, q + item(offset, (a, i))), GROUP)
                sum_a = multiply_add(item(weight, (a, i)), sent, sum_a)
                sent = load(trains, (i, q + item(offset, (b, i))), GROUP)
                sum_b = multiply_add(item(weight, (b, i)), sent, sum_b)
                sent = load(trains, (i, q + item(offset, (c, i))), GROUP)
                sum_c = multiply_add(item(weight, (c, i)), sent, sum_c)
                sent = load(trains, (i, q + item(offset, (d, i))), GROUP)
                sum_d = multiply_add(item(weight, (d, i)), sent, sum_d)
            store(out, (a, 0), sum_a)
            store(out, (b, 0), sum_b)
            store(out, (c, 0), sum_c)
            store(out, (d, 0), sum_d)


@kernel(
    (_FUNCTION, reads(2), writes(3), writes(3), _LENGTHS, writes(3), reads(2), _OFFSETS, writes(1))
)
def run(
    step: int,
    coefficients: Floats,
    state: Floats,
    current: Floats,
    lengths: Ints,
    y: Floats,
    weight: Floats,
    offset: Ints,
    arrivals: Floats,
) -> None:
    """Like `loops.run`, adding the feedback to `current`. The matrices have a row for each sender.

    `arrivals` is room for a sample's (step, neuron), in which a delay is `offset`.
    """
    width, stride, fixed = y.shape[2], coefficients.shape[1], address(coefficients, (0, 0))
    for i in range(len(lengths)):
        arrivals[:] = 0
        now = address(state, (i, 0, 0))
        for t in range(lengths[i]):
            due = t * width
            for n in range(width):
                address(current, (i, t, n))[0] += item(arrivals, (due + n,))
            rows = fixed, now, address(current, (i, t, 0)), address(y, (i, t, 0)), now
            call_rows(step, width, stride, rows)
            for sender in range(width):
                sent = item(y, (i, t, sender))
                for n in range(width if sent != 0 else 0):
                    place = due + item(offset, (sender, n)) + n
                    address(arrivals, (place,))[0] += sent * item(weight, (sender, n))


@kernel(
    (
        *(_FUNCTION, reads(2), reads(4), reads(3), _LENGTHS, reads(3), writes(3), writes(2)),
        *(writes(3), *_SYNAPSES, writes(1)),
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
    weight: Floats,
    offset: Ints,
    block: int,
    trains: Floats,
    returning: Floats,
    error: Floats,
) -> None:
    """Like `loops.run_backward`. `trains` gather `d_current`, and the matrices are transposed."""
    width, stride, fixed = dy.shape[2], coefficients.shape[1], address(coefficients, (0, 0))
    lanes, gathered, last = len(lengths), address(sums, (0, 0)), max(lengths) - 1
    for t in range(last, -1, -1):
        if t == last or t % block == block - 1:
            _gather(trains, weight, offset, (t - t % block) * lanes, returning)
        for i in range(lanes):
            if t >= lengths[i]:
                continue
            lane = t % block * lanes + i
            for n in range(width):
                address(error, (n,))[0] = item(dy, (i, t, n)) + item(returning, (n, lane))
            before, drive = address(trace, (i, t, 0, 0)), address(current, (i, t, 0))
            later, d_drive = address(d_state, (i, 0, 0)), address(d_current, (i, t, 0))
            total = address(error, (0,))
            groups = fixed, before, drive, total, later, gathered, d_drive, later, gathered
            call_rows(adjoint, width, stride, groups)
            for n in range(width):
                address(trains, (n, t * lanes + i))[0] = item(d_current, (i, t, n))
