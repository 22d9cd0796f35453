import numpy as np
import plain
import pytest
from thinc.api import Linear, Relu, Softmax, chain, residual

from snnlayers import (
    IF,
    Conv2d,
    Flatten,
    Readout,
    SpikingLayer,
    benchmark,
    freeze,
    jit,
    summary,
)


def test_counts_shapes_and_rates_are_those_worked_out_by_hand():
    x = np.full((5, 8, 3), 0.25 + 1e-6, np.float32)  # each neuron fires at every fourth step
    hidden = SpikingLayer(4, max_delay=3, learn_delays=False)
    model = chain(benchmark(chain(IF(), hidden), "block"), Readout(2)).initialize(X=x)
    for found in (summary(model, x), summary(jit(model), list(x))):
        block, neurons, layer, readout = found.rows
        assert [row.depth for row in found.rows] == [0, 1, 1, 0]
        assert [row.shape for row in found.rows] == [(5, 8, 4), (5, 8, 3), (5, 8, 4), (5, 2)]
        assert (neurons.firing_rate, layer.operations) == (0.25, 2 * 3 * 4)
        assert block.firing_rate == layer.firing_rate and readout.firing_rate is None
        assert readout.operations == pytest.approx(layer.firing_rate * 8 * 4 * 2)
        assert (found.values, found.trained_values) == (12 + 4 + 12 + 10, 12 + 4 + 10)


@pytest.mark.parametrize("x", [None, plain.noise(2, 3)])
def test_shared_and_tied_values_count_once(x):
    shared, tied = Linear(3, 3).initialize(), Linear(3, 3).initialize()
    tied.set_param("W", shared.get_param("W"))
    freeze(tied)
    found = summary(chain(shared, residual(shared), tied), x)
    assert [row.values for row in found.rows] == [12, 0, 0, 3]
    assert (found.values, found.trained_values) == (15, 12)


def test_a_model_that_is_not_initialised_stays_so_and_no_random_number_is_used(capsys):
    model = chain(benchmark(Relu(8), "relu"), SpikingLayer(4), Softmax())
    pixels = np.ones((1000, 5), np.uint8)
    state = np.random.get_state()[1:3]
    found = summary(model, pixels)
    assert [(row.shape, row.values) for row in found.rows] == [
        ((63, 8), 48),
        ((63, 4), 36),
        ((63, "?"), None),
    ]
    assert not model.layers[0].has_param("W") and not capsys.readouterr().err
    np.testing.assert_equal(np.random.get_state()[1:3], state)
    assert "84 + ?" in repr(found) and summary(model).rows[0].values is None


def test_frames_and_bad_input():
    frames = np.ones((2, 3, 1, 4, 4), np.float32)
    model = chain(Conv2d(2, kernel_size=3), IF(), Flatten(), Readout())
    assert [row.shape for row in summary(model, frames).rows][1:] == [
        (2, 3, 2, 2, 2),
        (2, 3, 8),
        (2, "?"),
    ]
    with pytest.raises(TypeError, match="without its labels"):
        summary(model, (frames, [0, 1]))
    with pytest.raises(ValueError, match="no samples"):
        summary(model, frames[:0])
