"""Delivery with a delay on every synapse."""

from collections.abc import Iterator
from functools import cache, cached_property

import numpy as np

from ...arrays import Host
from ..operands import Wires
from ..support.memory import (
    Floats,
    Ints,
    add_up,
    clear_padding,
    padded_empty,
    padded_zeros,
    round_up,
)
from ..support.simd import TILE
from ..support.threads import GROUP
from . import offsets
from .products import transpose

_SHORT_TRAIN = 400
_CACHED_FLOATS = 6000  # most of a first-level cache


class DelayedDelivery:
    """`core`'s `deliver` plus a bias, and its adjoints, for a group of samples."""

    def __init__(self, wires: Wires) -> None:
        weight, steps = self.weight, self.steps = wires.W, wires.steps
        self._taps = wires.taps
        self.n_outputs, self.n_inputs = weight.shape
        self.longest = int(steps.max())
        self.looking_back = cache(lambda lanes: (self.longest - steps) * np.int32(lanes))
        self.looking_ahead = cache(
            lambda lanes: (self._turned[0], self._turned[1] * np.int32(lanes))
        )

    @cached_property
    def _turned(self) -> tuple[Floats, Ints]:
        """The weights and the steps, with a row for each input."""
        turned = np.empty((2, self.n_inputs, self.n_outputs), np.float32)
        transpose(self.weight[None], turned[:1])
        transpose(self.steps.view(np.float32)[None], turned[1:])  # it only moves bits
        return turned[0], turned[1].view(np.int32)

    @cached_property
    def taps(self) -> Floats:
        return np.array(np.trim_zeros(self._taps))

    def forward(self, x: Host, lengths: Ints, bias: Floats, out: Floats) -> None:
        n_past = x.shape[1] - out.shape[1]
        for part, lanes, n_steps in _bundles(lengths):
            sent = self._sent_trains(x[part], lengths[part], n_past)
            arrived = padded_empty(self.n_outputs, max(n_steps * lanes, TILE))
            arrived[:] = bias[:, None]
            self._add(sent, self.weight, self.looking_back(lanes), lanes, n_steps, arrived)
            _from_trains(arrived, out[part, :n_steps])

    def is_light(self, x: Host) -> bool:
        return False

    def new_sums(self) -> Floats:
        return np.zeros((2, self.n_outputs, round_up(self.n_inputs, 4)), np.float32)

    def backward(
        self, x: Host, lengths: Ints, d_out: Floats, sums: Floats, dx: Floats | None
    ) -> None:
        """Add to `sums` and fill `dx`."""
        n_past, radius = x.shape[1] - d_out.shape[1], len(self.taps) // 2
        for part, lanes, n_steps in _bundles(lengths):
            size, lead = n_steps * lanes, n_past + 2 * radius
            d_valid = d_out[part, :n_steps, : self.n_outputs]
            errors = _to_trains(d_valid, lengths[part], lead, self.longest + 2 * radius)
            slopes = self._slopes(errors[:, n_past * lanes :], lengths[part], n_past > 0)
            sent = self._sent_trains(x[part], lengths[part], n_past)
            back = self.looking_back(lanes)
            offsets.correlate(sent, back, errors[:, lead * lanes :], slopes, size, sums)
            if dx is not None:
                n_known = n_past + n_steps
                d_sent = padded_zeros(self.n_inputs, max(n_known * lanes, TILE))
                ahead = errors[:, 2 * radius * lanes :]
                self._add(ahead, *self.looking_ahead(lanes), lanes, n_known, d_sent)
                _from_trains(d_sent, dx[part, :n_known])

    def _slopes(self, errors: Floats, lengths: Ints, has_past: bool) -> Floats:
        """The adjoint of `core`'s `postpone`. `errors` begin two radii before the first step."""
        lanes, radius = len(lengths), len(self.taps) // 2
        size = (int(lengths.max()) + 2 * radius) * lanes
        slopes = padded_empty(self.n_outputs, size + TILE)
        offsets.filter_trains(errors, self.taps, lanes, size, slopes)
        offsets.fold_ends(slopes, lengths, radius, has_past)
        return slopes[:, radius * lanes :]

    def lay_out(self) -> None:
        """What `forward` reads depends on the samples, and is made then."""

    def write_gradients(
        self, shares: list[Floats], d_weight: Floats, d_delay: Floats | None
    ) -> None:
        sums = add_up(shares)
        d_weight[:] = sums[0, :, : self.n_inputs]
        if d_delay is not None:
            np.multiply(sums[1, :, : self.n_inputs], self.weight, out=d_delay)

    def _sent_trains(self, x: Host, lengths: Ints, n_past: int) -> Floats:
        """Trains that begin `longest` steps before the first output."""
        kept = min(n_past, self.longest)
        reachable = x[:, n_past - kept : n_past + lengths.max()]
        return _to_trains(reachable, lengths + kept, self.longest - kept, 0)

    def _add(
        self, trains: Floats, weight: Floats, offset: Ints, lanes: int, n_steps: int, out: Floats
    ) -> None:
        block = max(16, _CACHED_FLOATS // (self.longest * lanes + TILE))
        offsets.add_at_offsets(trains, weight, offset, block, n_steps * lanes, out)


def _bundles(lengths: Ints) -> Iterator[tuple[slice, int, int]]:
    """The samples that share trains, their number and their steps. Short ones go more at a time."""
    most = GROUP * max(1, _SHORT_TRAIN // (GROUP * max(1, int(lengths.max()))))
    for first in range(0, len(lengths), most):
        part = slice(first, first + most)
        yield part, len(lengths[part]), int(lengths[part].max())


def _by_sample(trains: Floats, n_steps: int, lanes: int) -> Floats:
    """A (sample, time, neuron) view of the start of `trains`."""
    return trains[:, : n_steps * lanes].reshape(len(trains), n_steps, lanes).T


def _to_trains(x: Host, lengths: Ints, before: int, after: int) -> Floats:
    """Trains of the valid steps of `x`, with silent steps before and after."""
    lanes, n_steps, width = x.shape
    trains = padded_zeros(width, (before + n_steps + after) * lanes + TILE)
    view = _by_sample(trains[:, before * lanes :], n_steps, lanes)
    if lanes == 1:
        transpose(x, view.transpose(0, 2, 1))
    else:
        transpose(x.transpose(1, 0, 2), view.transpose(1, 2, 0))
    clear_padding(view, lengths)
    return trains


def _from_trains(trains: Floats, out: Floats) -> None:
    lanes, n_steps, _ = out.shape
    view = _by_sample(trains, n_steps, lanes)
    if lanes == 1:
        transpose(view.transpose(0, 2, 1), out)
    else:
        transpose(view.transpose(1, 2, 0), out.transpose(1, 0, 2))
