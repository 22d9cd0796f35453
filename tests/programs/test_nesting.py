"""Programs that nest give what their layers give one by one."""

import jax
import numpy as np
import plain
import pytest
from thinc.api import Dropout, Linear, chain, fix_random_seed, residual

import snnlayers as snn
from snnlayers.bridge.lowering.lower import lower
from snnlayers.programs.base import Options


@pytest.fixture
def x():
    return plain.spikes(5, 9, 4, rate=0.4)


def both_routes(model, X):
    """A training pass and a prediction after it, plainly and compiled, each on its own copy."""
    for form in (model.copy(), snn.jit(model.copy())):
        fix_random_seed(1)
        y, backprop = form.begin_update(X)
        dy = jax.tree.map(lambda y: np.cos(np.arange(y.size)).reshape(y.shape), y)
        yield jax.tree.leaves([y, backprop(dy), plain.take_gradients(form), form.predict(X)])


def test_a_shared_layer_has_one_set_of_values_and_updates_its_statistics_twice(x, passes):
    shared = snn.add_rate_penalty(snn.SpikingLayer(4, normalize=True, max_delay=2))
    model = chain(residual(shared), shared).initialize(X=x)
    passes.clear()
    plain.assert_all_close(*both_routes(model, x))
    assert [len(given.params) for given in passes] == [1] * 6


def test_layers_draw_the_same_numbers_compiled_or_not():
    layers = snn.RateEncoder(6), snn.SpikingLayer(4, dropout=0.4), snn.SpikingLayer(3, dropout=0.2)
    rows = np.random.random((5, 4)).astype(np.float32)
    plain.assert_all_close(*both_routes(chain(*layers).initialize(X=rows), rows))


def test_a_layer_that_is_called_twice_draws_twice():
    shared, ones = Dropout(0.5), np.ones((4, 50, 50), np.float32)
    y, _ = snn.jit(chain(chain(shared, shared), snn.Flatten(), shared)).begin_update(ones)
    assert (y != 0).mean() == pytest.approx(1 / 8, abs=0.02)


@pytest.mark.parametrize("wrap", [snn.jit, snn.data_parallel])
def test_a_sequence_made_after_a_reduction_has_steps_of_its_own(x, wrap):
    layers = snn.LI(), snn.reduce_time(), snn.Repeat(40), snn.SpikingLayer(3)
    model, samples = chain(*layers).initialize(X=x), [x[0], x[1, :2], x[2, :0]]
    snn.set_value(layers[-1], "b", 0.2)
    np.testing.assert_array_equal(wrap(model).predict(samples), model.predict(samples))


def test_padded_steps_stay_out_of_a_layer_under_with_time(x, passes):
    held = snn.SpikingLayer(3, n_steps=4, normalize=True)
    model = chain(snn.with_time(chain(Linear(4), held)), residual(snn.LI())).initialize(X=x)
    passes.clear()
    plain.assert_all_close(*both_routes(model, [x[0], x[1, :2], x[2, :5]]), 1e-3)
    assert len(passes) == 4 + 2


def test_a_lowered_model_records_each_layer(x):
    branches = snn.add(snn.SpikingLayer(4, max_delay=3, queue=1), snn.LI())
    model = chain(branches, snn.Flatten(), snn.Readout(2)).initialize(X=x)
    lowered = lower(model)
    given = lowered.read_params(False), (), jax.numpy.asarray(x), None, (None,) * 4
    spiking, leaky, flatten, readout = lowered.program.apply(*given, Options(record=True)).records
    expected = list(snn.record(model, x).values())
    found = [record.voltage for record in (spiking, leaky, readout)]
    plain.assert_all_close(found, [record.voltages for record in expected])
    assert flatten is None and spiking.dropped.sum() == expected[0].dropped > 0
