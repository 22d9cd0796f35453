"""The kernels' building blocks against NumPy, at every width that ends within a vector."""

import numpy as np
import plain
import pytest

from snnlayers.kernels.support.memory import clear_padding, padded_copy
from snnlayers.kernels.synapses import products
from snnlayers.kernels.synapses.dense import find_events

WIDTHS = range(1, 131)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("density", [0.03, 1])
def test_events_are_those_of_the_rows_and_not_of_their_neighbours(dtype, density):
    for width in WIDTHS:
        whole = np.full((20, width + 3), 9, dtype)
        x = whole[:, :width]
        x[:] = np.random.randint(1, 4, x.shape) * (np.random.random(x.shape) < density)
        starts, columns, values = find_events(x, most_per_row=width)
        rows, expected = np.nonzero(x)
        np.testing.assert_array_equal(starts, np.searchsorted(rows, range(21)))
        np.testing.assert_array_equal(columns[: starts[-1]], expected)
        np.testing.assert_array_equal(values[: starts[-1]], x[rows, expected])


@pytest.mark.parametrize("busy_rows", [slice(None), slice(0, 16)])  # a sample would miss the second
def test_too_many_events_are_given_up(busy_rows):
    x = np.zeros((40, 70), np.float32)
    x[busy_rows] = 1
    assert find_events(x, most_per_row=7) is None


@pytest.mark.parametrize("by_events", [False, True])
def test_products_write_their_rows_and_nothing_beyond(by_events):
    x = plain.noise(6, 11)
    for width in WIDTHS:
        weight, base = plain.noise(11, width), plain.noise(6, width)
        out = np.full((6, width + 64), 7, np.float32)
        if by_events:
            products.add_event_rows(*find_events(x, 11), padded_copy(weight), base, out[:, :width])
        else:
            products.add_product(x, padded_copy(weight), base, out[:, :width])
        np.testing.assert_allclose(out[:, :width], base + x @ weight, atol=1e-5)
        assert (out[:, width:] == 7).all()


def test_transposing_keeps_every_bit():
    for shape in np.ndindex(19, 19):
        bits = np.random.randint(2**32, size=(2, *shape), dtype=np.uint32)
        turned = np.zeros((2, *shape[::-1]), np.uint32)
        products.transpose(bits.view(np.float32), turned.view(np.float32))
        np.testing.assert_array_equal(turned, bits.swapaxes(1, 2))


@pytest.mark.parametrize("n_steps", [5, 100])
def test_only_padding_is_cleared(n_steps):
    x, lengths = np.ones((3, n_steps, 2), np.float32), np.int32([0, 3, n_steps])
    clear_padding(x, lengths)
    np.testing.assert_array_equal(x[..., 1], np.arange(n_steps) < lengths[:, None])
