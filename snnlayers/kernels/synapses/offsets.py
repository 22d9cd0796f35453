"""Kernels in which a delay is an offset.

A *train* is one neuron's signal as a flat row: step after step, with the samples of a group side
by side. A synapse is then a multiply-add at an offset, whatever the length of its delay.
"""

from numba import types

from ..neurons.emitting import LANES
from ..support.compiling import kernel, reads, writes
from ..support.memory import Floats, Ints
from ..support.simd import TILE, item, load, multiply_add, store, sum_lanes, zeros

_OFFSETS = reads(2, types.int32)
_TARGETS = 32  # the trains of this many targets stay in the second-level cache
_SPAN = 1024  # this much of four source trains stays in the first


@kernel((reads(2), reads(2), _OFFSETS, types.intp, types.intp, writes(2)))
def add_at_offsets(
    trains: Floats, weight: Floats, offset: Ints, block: int, size: int, out: Floats
) -> None:
    """`out[o, q] += sum_i weight[o, i] * trains[i, q + offset[o, i]]` for `q < size`.

    It takes `block` sources at a time, so that what they reach stays in cache.
    """
    n_targets, n_sources = weight.shape
    for first in range(0, n_sources, block):
        for q in range(0, size, TILE):
            for target in range(n_targets):
                total = load(out, (target, q), TILE)
                for source in range(first, min(first + block, n_sources)):
                    sent = load(trains, (source, q + item(offset, (target, source))), TILE)
                    total = multiply_add(item(weight, (target, source)), sent, total)
                store(out, (target, q), total)


@kernel((reads(2), reads(1), types.intp, types.intp, writes(2)))
def filter_trains(trains: Floats, taps: Floats, spacing: int, size: int, out: Floats) -> None:
    """`out[n, q] = sum_j taps[j] * trains[n, q + j * spacing]` for `q < size`."""
    for row in range(out.shape[0]):
        for q in range(0, size, TILE):
            total = zeros(TILE)
            for j in range(taps.size):
                total = multiply_add(taps[j], load(trains, (row, q + j * spacing), TILE), total)
            store(out, (row, q), total)


@kernel((writes(2), reads(1, types.int32), types.intp, types.boolean))
def fold_ends(trains: Floats, lengths: Ints, margin: int, folds_start: bool) -> None:
    """Add what lies beyond each sample's ends to its mirror image, and clear all after the end.

    The samples begin `margin` steps into the trains.
    """
    lanes = len(lengths)
    for row in range(trains.shape[0]):
        for lane in range(lanes):
            first, end = margin * lanes + lane, (margin + lengths[lane]) * lanes + lane
            for j in range(min(margin, lengths[lane])):
                trains[row, end - (j + 1) * lanes] += trains[row, end + j * lanes]
                if folds_start:
                    trains[row, first + j * lanes] += trains[row, first - (j + 1) * lanes]
            for q in range(end, trains.shape[1], lanes):
                trains[row, q] = 0


@kernel((reads(2), _OFFSETS, reads(2), reads(2), types.intp, writes(3)))
def correlate(
    trains: Floats, offset: Ints, first: Floats, second: Floats, size: int, sums: Floats
) -> None:
    """`sums[0, o, i] += sum_q trains[i, q + offset[o, i]] * first[o, q]`; `sums[1]` with `second`.

    `sums` has room for a multiple of four sources.
    """
    n_targets, n_sources = offset.shape
    last = n_sources - 1
    for start in range(0, size, _SPAN):
        for top in range(0, n_targets, _TARGETS):
            for a in range(0, n_sources, 4):
                b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
                for target in range(top, min(top + _TARGETS, n_targets)):
                    at_a, at_b = item(offset, (target, a)), item(offset, (target, b))
                    at_c, at_d = item(offset, (target, c)), item(offset, (target, d))
                    a1 = b1 = c1 = d1 = a2 = b2 = c2 = d2 = zeros(LANES)
                    for q in range(start, min(start + _SPAN, size), LANES):
                        one, two = load(first, (target, q), LANES), load(second, (target, q), LANES)
                        sent = load(trains, (a, q + at_a), LANES)
                        a1, a2 = multiply_add(sent, one, a1), multiply_add(sent, two, a2)
                        sent = load(trains, (b, q + at_b), LANES)
                        b1, b2 = multiply_add(sent, one, b1), multiply_add(sent, two, b2)
                        sent = load(trains, (c, q + at_c), LANES)
                        c1, c2 = multiply_add(sent, one, c1), multiply_add(sent, two, c2)
                        sent = load(trains, (d, q + at_d), LANES)
                        d1, d2 = multiply_add(sent, one, d1), multiply_add(sent, two, d2)
                    firsts = sum_lanes(a1), sum_lanes(b1), sum_lanes(c1), sum_lanes(d1)
                    seconds = sum_lanes(a2), sum_lanes(b2), sum_lanes(c2), sum_lanes(d2)
                    for k in range(4):
                        sums[0, target, a + k] += firsts[k]
                        sums[1, target, a + k] += seconds[k]
