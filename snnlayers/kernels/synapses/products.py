"""Matrix products, by events and dense. A `table` is a matrix with padded rows.

Both kinds add their terms in the same order, so the choice between them changes no bit.
"""

from typing import Any

from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import overload

from ...arrays import Host
from ..neurons.emitting import LANES
from ..support.compiling import inlined, kernel, reads, writes
from ..support.memory import Floats, Ints
from ..support.simd import (
    NARROW,
    SQUARE,
    TILE,
    address,
    count_bits,
    item,
    load,
    load_clipped,
    multiply_add,
    nonzero_bits,
    store,
    transpose_square,
)

PANEL = 2 * LANES
SPARE_EVENTS = 8
"""The room that `find_events` needs past the last event."""
_DEPTH = 256  # a panel this deep stays in the first-level cache
_HEIGHT = 128
_SAMPLED = 17  # a prime, so as not to meet the same step of each sample

_EVENTS_IN = (reads(1, types.int32), reads(1, types.int32), reads(1))
_EVENTS_OUT = (writes(1, types.int32), writes(1, types.int32), writes(1))
_SPIKE_TYPES = (types.float32, types.uint8)


@kernel(*((reads(2, dtype), *_EVENTS_OUT) for dtype in _SPIKE_TYPES))
def find_events(x: Host, starts: Ints, columns: Ints, values: Floats) -> bool:
    """List the non-zero entries of `x` row by row. False if there seems no room for them all."""
    count = 0
    for row in range(_SAMPLED - 1, x.shape[0], _SAMPLED):  # to give up early on dense input
        for first in range(0, x.shape[1], 64):
            count += count_bits(nonzero_bits(x, (row, first)))
    if count * _SAMPLED > columns.size:
        return False
    count = 0
    for row in range(x.shape[0]):
        starts[row] = count
        if count + x.shape[1] + SPARE_EVENTS > columns.size:
            return False
        for first in range(0, x.shape[1], 64):
            bits = nonzero_bits(x, (row, first))
            end = count + count_bits(bits)
            while True:  # writing too many costs less than a branch that cannot be foreseen
                for place in range(SPARE_EVENTS):
                    address(columns, (count + place,))[0] = first + trailing_zeros(bits)
                    bits &= bits - 1
                count += SPARE_EVENTS
                if not bits:
                    break
            count = end
        for event in range(starts[row], count):
            address(values, (event,))[0] = item(x, (row, item(columns, (event,))))
    starts[x.shape[0]] = count
    return True


@kernel((*_EVENTS_IN, *_EVENTS_OUT))
def transpose_events(
    starts: Ints, columns: Ints, values: Floats, new_starts: Ints, rows: Ints, new_values: Floats
) -> None:
    """List the same events column by column. `new_starts` is zeros, two more than the columns."""
    for event in range(starts[starts.size - 1]):
        new_starts[item(columns, (event,)) + 2] += 1
    for column in range(2, new_starts.size):
        new_starts[column] += new_starts[column - 1]
    for row in range(starts.size - 1):
        for event in range(starts[row], starts[row + 1]):
            slot = item(columns, (event,)) + 1
            place = item(new_starts, (slot,))
            new_starts[slot] = place + 1
            rows[place] = row
            new_values[place] = item(values, (event,))


@inlined
def _add_event_tile(
    events: Any, table: Floats, base: Floats, out: Floats, first: int, width: int
) -> None:
    starts, columns, values = events
    for row in range(out.shape[0]):
        total = load_clipped(base, (row, first), width)
        for event in range(item(starts, (row,)), item(starts, (row + 1,))):
            weights = load(table, (item(columns, (event,)), first), width)
            total = multiply_add(item(values, (event,)), weights, total)
        store(out, (row, first), total)


@kernel((*_EVENTS_IN, reads(2), reads(2), writes(2)))
def add_event_rows(
    starts: Ints, columns: Ints, values: Floats, table: Floats, base: Floats, out: Floats
) -> None:
    """`out = base + events @ table`, touching only the rows of `table` that have an event."""
    for first in range(0, out.shape[1], TILE):
        if out.shape[1] - first > NARROW:
            _add_event_tile((starts, columns, values), table, base, out, first, TILE)
        else:
            _add_event_tile((starts, columns, values), table, base, out, first, NARROW)


def _entry(x, row, column):  # type: ignore[no-untyped-def]
    """Of a matrix, or of `(values, row offsets, column offsets)`. It exists only when compiled."""
    raise NotImplementedError


@overload(_entry, inline="always")
def _compile_entry(x, row, column):  # type: ignore[no-untyped-def]
    if isinstance(x, types.Array):
        return lambda x, row, column: item(x, (row, column))
    return lambda x, row, column: item(x[0], (item(x[1], (row,)) + item(x[2], (column,)),))


@kernel((reads(2), reads(2), reads(2), writes(2)))
def add_product(x: Any, table: Floats, base: Floats, out: Floats) -> None:
    """`out = base + x @ table`, four rows at a time. `x` may have any strides."""
    last = out.shape[0] - 1
    for top in range(0, out.shape[0], _HEIGHT):
        for shallow in range(0, len(table), _DEPTH):
            so_far = out if shallow else base
            for first in range(0, out.shape[1], PANEL):
                for a in range(top, min(top + _HEIGHT, last + 1), 4):
                    # At the end, the last row is simply computed more than once.
                    b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
                    sum_a = load_clipped(so_far, (a, first), PANEL)
                    sum_b = load_clipped(so_far, (b, first), PANEL)
                    sum_c = load_clipped(so_far, (c, first), PANEL)
                    sum_d = load_clipped(so_far, (d, first), PANEL)
                    for k in range(shallow, min(shallow + _DEPTH, len(table))):
                        weights = load(table, (k, first), PANEL)
                        sum_a = multiply_add(_entry(x, a, k), weights, sum_a)
                        sum_b = multiply_add(_entry(x, b, k), weights, sum_b)
                        sum_c = multiply_add(_entry(x, c, k), weights, sum_c)
                        sum_d = multiply_add(_entry(x, d, k), weights, sum_d)
                    store(out, (a, first), sum_a)
                    store(out, (b, first), sum_b)
                    store(out, (c, first), sum_c)
                    store(out, (d, first), sum_d)


@kernel((reads(2), writes(2)))
def add_rows(table: Floats, total: Floats) -> None:
    """`total[0] += table.sum(axis=0)`."""
    for first in range(0, total.shape[1], NARROW):
        running = load_clipped(total, (0, first), NARROW)
        for row in range(len(table)):
            running = multiply_add(types.float32(1), load(table, (row, first), NARROW), running)
        store(total, (0, first), running)


@kernel(*((reads(3, dtype), writes(3)) for dtype in _SPIKE_TYPES))
def transpose(source: Host, target: Floats) -> None:
    """`target[g, c, r] = source[g, r, c]`."""
    n_groups, n_rows, n_columns = source.shape
    for group in range(n_groups):
        if n_rows < SQUARE or n_columns < SQUARE:
            for row in range(n_rows):
                for column in range(n_columns):
                    address(target, (group, column, row))[0] = item(source, (group, row, column))
            continue
        for row in range(0, n_rows, SQUARE):
            for column in range(0, n_columns, SQUARE):
                # The last squares overlap those before them.
                top, left = min(row, n_rows - SQUARE), min(column, n_columns - SQUARE)
                transpose_square(source, (group, top, left), target, (group, left, top))
