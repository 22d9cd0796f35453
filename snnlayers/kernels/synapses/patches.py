"""Where a convolution's patches lie, and the products over them. Their matrix is never built."""

from functools import cached_property, lru_cache

import numpy as np
from numba import types

from ...core.synapses.convolution import Pair
from ..support.compiling import kernel, reads, writes
from ..support.memory import Floats, Ints
from ..support.simd import item, load, multiply_add, store
from . import products
from .products import PANEL

_BLOCK_PIXELS = 2048
_INTS = reads(1, types.int32)

add_product = kernel((types.Tuple((reads(1), _INTS, _INTS)), reads(2), reads(2), writes(2)))(
    products.add_product.py_func
)
"""The entry for a row and a column lies at the sum of their two offsets."""


@kernel((_INTS, _INTS, reads(1), _INTS, _INTS, _INTS, _INTS, _INTS, reads(2), writes(2)))
def scatter(
    starts: Ints,
    places: Ints,
    values: Floats,
    links: Ints,
    first_source: Ints,
    sources: Ints,
    first_target: Ints,
    targets: Ints,
    table: Floats,
    out: Floats,
) -> None:
    """Along each link of each event's place, add a row of `table` to a row of `out`.

    Events are listed by plane, and a plane's rows count from its first source and first target.
    """
    for plane in range(len(starts) - 1):
        read_from, write_from = item(first_source, (plane,)), item(first_target, (plane,))
        for first in range(0, out.shape[1], PANEL):
            for event in range(starts[plane], starts[plane + 1]):
                place, value = item(places, (event,)), item(values, (event,))
                for link in range(item(links, (place,)), item(links, (place + 1,))):
                    row = load(table, (read_from + item(sources, (link,)), first), PANEL)
                    target = write_from + item(targets, (link,)), first
                    store(out, target, multiply_add(value, row, load(out, target, PANEL)))


class Patches:
    """The geometry of a block of frames. A *plane* is one channel of one frame."""

    def __init__(
        self, stride: Pair, dilation: Pair, frame: tuple[int, ...], taps: Pair, output: Pair
    ) -> None:
        channels, height, width = frame
        self.n_places, self.n_pixels = height * width, output[0] * output[1]
        self.n_taps, self.n_frames = taps[0] * taps[1], max(1, _BLOCK_PIXELS // self.n_pixels)
        self.pixels = _grid(
            (self.n_frames, *output), (channels * self.n_places, stride[0] * width, stride[1])
        )
        self.taps = _grid((channels, *taps), (self.n_places, dilation[0] * width, dilation[1]))
        self.first_pixel = _grid((self.n_frames, channels), (self.n_pixels, 0))
        self.first_tap = _grid((self.n_frames, channels), (0, self.n_taps))

    @cached_property
    def links(self) -> tuple[Ints, Ints]:
        """What reads each place of a plane: where its links start, and `pixel * n_taps + tap`."""
        read = np.add.outer(self.pixels[: self.n_pixels], self.taps[: self.n_taps]).ravel()
        pairs = np.argsort(read, kind="stable")
        starts = np.searchsorted(read[pairs], np.arange(self.n_places + 1))
        return starts.astype(np.int32), pairs.astype(np.int32)

    @cached_property
    def pixel_ends(self) -> tuple[Ints, Ints]:
        """Each plane's first pixel and each link's pixel, as `scatter` takes them."""
        return self.first_pixel, self.links[1] // np.int32(self.n_taps)

    @cached_property
    def tap_ends(self) -> tuple[Ints, Ints]:
        return self.first_tap, self.links[1] % np.int32(self.n_taps)


patches_of = lru_cache(maxsize=32)(Patches)


def _grid(sizes: tuple[int, ...], steps: tuple[int, ...]) -> Ints:
    axes = np.ix_(*(np.arange(size) * step for size, step in zip(sizes, steps, strict=True)))
    return np.ravel(sum(axes)).astype(np.int32)
