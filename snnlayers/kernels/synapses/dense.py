"""Delivery without delays: by events where spikes are sparse, else as a dense product."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from ...arrays import Host
from ..support.memory import (
    Floats,
    Ints,
    add_up,
    are_whole,
    clear_padding,
    padded_copy,
    padded_empty,
    padded_zeros,
    repeated,
    round_up,
)
from ..support.simd import TILE
from ..support.threads import share_rows
from . import products

_DENSEST_EVENTS = 0.3  # above this share of non-zero inputs, the dense product is faster
_ROW_COST = 8  # what a row of events costs, in inputs of the dense product with a whole tile
_TABLE_ROW_COST, _EVENT_COST = 1.5, 0.25  # measured, in steps of the neurons
_BLOCK_FLOATS = 262_144
_BLOCK_ROWS = 1024
_SMALL_SAMPLE = 16_000

Events = tuple[Ints, Ints, Floats]


class InstantDelivery:
    """`out = x @ weight.T + bias` and its adjoints, for the valid steps of a group of samples."""

    def __init__(self, weight: Floats) -> None:
        self.weight = weight
        self.n_outputs, self.n_inputs = weight.shape
        filled = min(1, round_up(self.n_outputs, products.PANEL) / TILE)
        self.most_events = _DENSEST_EVENTS * (filled * self.n_inputs - _ROW_COST)  # in a row

    def lay_out(self) -> None:
        """Make what `forward` reads. It uses all threads, so it comes before they take samples."""
        self.by_input = padded_empty(self.n_inputs, self.n_outputs)
        self.by_input[:, self.n_outputs :] = 0

        def turn(rows: slice) -> None:
            products.transpose(
                self.weight[None, rows], self.by_input[None, :, : self.n_outputs][..., rows]
            )

        share_rows(self.n_outputs, self.n_inputs, turn)

    @cached_property
    def by_output(self) -> Floats:
        return padded_copy(self.weight)

    def forward(self, x: Host, lengths: Ints, bias: Floats, out: Floats) -> None:
        x, lengths = _evened(x, lengths)
        for rows, out_rows in _valid_rows(lengths, x, out):
            base = repeated(bias, len(rows))
            if events := find_events(rows, self.most_events):
                products.add_event_rows(*events, self.by_input, base, out_rows)
            else:
                products.add_product(np.asarray(rows, np.float32), self.by_input, base, out_rows)

    def is_light(self, x: Host) -> bool:
        """Whether a second thread would take longer over its own table than it saves."""
        spare = _TABLE_ROW_COST * self.n_inputs - x.shape[0] * x.shape[1]
        return spare > 0 and _EVENT_COST * np.count_nonzero(x) < spare

    def new_sums(self) -> Floats:
        return padded_zeros(self.n_inputs, self.n_outputs)

    def backward(
        self, x: Host, lengths: Ints, d_out: Floats, sums: Floats, dx: Floats | None
    ) -> None:
        """Add to `sums` and fill `dx`. `d_out` has padded rows, and is 0 past each length."""
        total, (x, lengths) = sums[:, : self.n_outputs], _evened(x, lengths)
        for rows, d_rows in _valid_rows(lengths, x, d_out):
            if events := find_events(rows, self.most_events):
                by_column = _transpose_events(*events, self.n_inputs)
                products.add_event_rows(*by_column, d_rows, total, total)
            else:
                products.add_product(np.asarray(rows, np.float32).T, d_rows, total, total)
        if dx is not None:
            for d_rows, dx_rows in _valid_rows(lengths, d_out, dx):
                base = repeated(np.zeros(self.n_inputs, np.float32), len(d_rows))
                products.add_product(d_rows[:, : self.n_outputs], self.by_output, base, dx_rows)

    def write_gradients(
        self, shares: list[Floats], d_weight: Floats, d_delay: Floats | None
    ) -> None:
        """From each thread's sums."""

        def turn(rows: slice) -> None:
            total = add_up([sums[rows] for sums in shares])
            products.transpose(total[None, :, : self.n_outputs], d_weight[None, :, rows])

        share_rows(self.n_inputs, self.n_outputs, turn)


def _evened(x: Host, lengths: Ints) -> tuple[Host, Ints]:
    """Small samples are quicker done whole, with silence after their ends, than one by one."""
    if are_whole(lengths, x) or x[0].size > _SMALL_SAMPLE:
        return x, lengths
    x = x.copy()
    clear_padding(x, lengths)
    return x, np.full_like(lengths, x.shape[1])


def _valid_rows(lengths: Ints, *signals: Host) -> Iterator[tuple[Host, ...]]:
    """Matching blocks of the signals' valid steps, as matrices."""
    if are_whole(lengths, signals[0]):
        runs = [[signal.reshape(-1, signal.shape[-1]) for signal in signals]]
    else:
        runs = [[signal[i, :length] for signal in signals] for i, length in enumerate(lengths)]
    size = max(_BLOCK_ROWS, _BLOCK_FLOATS // sum(signal.shape[-1] for signal in signals))
    for run in runs:
        for top in range(0, len(run[0]), size):
            yield tuple(matrix[top : top + size] for matrix in run)


def find_events(rows: Host, most_per_row: float) -> Events | None:
    """The non-zero entries, unless there are too many."""
    if most_per_row <= 0:
        return None
    events = room_for_events(len(rows), int(most_per_row * len(rows)) + rows.shape[1])
    return events if products.find_events(rows, *events) else None


def room_for_events(n_rows: int, most: int) -> Events:
    room = most + products.SPARE_EVENTS
    return np.empty(n_rows + 1, np.int32), np.empty(room, np.int32), np.empty(room, np.float32)


def _transpose_events(starts: Ints, columns: Ints, values: Floats, n_columns: int) -> Events:
    count = starts[-1]
    events = (
        np.zeros(n_columns + 2, np.int32),
        np.empty(count, np.int32),
        np.empty(count, np.float32),
    )
    products.transpose_events(starts, columns, values, *events)
    return events
