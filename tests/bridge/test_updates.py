"""A parameter holds its value in the user's units, and the optimizer still moves it as suits it."""

import pickle

import jax
import numpy as np
import plain
import pytest
from thinc.api import SGD, Adam, chain

import snnlayers as snn


@pytest.fixture
def x():
    return plain.spikes(4, 20, 3, rate=0.4)


def learning(x, **options):
    neuron = snn.LIF(learn="tau_mem")
    return snn.SpikingLayer(5, neuron=neuron, max_delay=8, **options).initialize(X=x)


def go_back(model, x):
    y, backprop = model.begin_update(x)
    backprop(np.cos(np.arange(y.size)).reshape(y.shape))


def test_parameters_are_read_and_set_in_ms_and_counted_once(x):
    layer = learning(x, dt=0.25)
    assert sum(layer.get_param(name).size for name in layer.param_names) == 15 + 5 + 15 + 5
    np.testing.assert_allclose(layer.get_param("delay"), snn.get_value(layer, "delay"), atol=0.126)
    other = layer.copy()
    for name, value in {"delay": 3, "tau_mem": 20, "b": 0.01}.items():
        layer.set_param(name, np.full_like(layer.get_param(name), value))
        snn.set_value(other, name, value)
        assert (snn.get_value(layer, name) == np.float32(value)).all()
    np.testing.assert_array_equal(layer.predict(x), other.predict(x))


def test_a_value_that_is_not_learned_is_not_dropped_by_set_param(x):
    layer = learning(x)
    layer.set_param("threshold", np.full(5, 2, np.float32))
    with pytest.raises(ValueError, match="does not learn threshold, so set it with set_value"):
        layer.predict(x)


@pytest.mark.parametrize(
    "twin", [lambda m: m, lambda m: m.copy(), lambda m: pickle.loads(pickle.dumps(m))]
)
def test_one_rate_moves_each_kind_in_its_own_units_and_decay_only_the_weights(x, twin):
    model = chain(learning(x, dt=0.25), snn.LI(dt=0.25))
    snn.set_value(model.layers[0], "delay", 4)
    snn.set_value(model.layers[0], "b", 0.01)
    go_back(model, x)
    layer = (model := twin(model)).layers[0]
    old = {
        name: (layer.get_param(name).copy(), layer.get_grad(name).copy())
        for name in layer.param_names
    }
    model.finish_update(SGD(1e-4, L2=100.0, grad_clip=0))
    expected = {
        "W": 0.99 * (old["W"][0] - 1e-4 * old["W"][1]),
        "b": 0.99 * (0.01 - 1e-4 * 0.25**2 * old["b"][1]),
        "delay": 4 - 0.99e-4 * 8**2 * old["delay"][1],
        "tau_mem": 10 * np.exp(-0.99e-4 * 10 * old["tau_mem"][1]),
    }
    for name, value in expected.items():
        np.testing.assert_allclose(layer.get_param(name), value, rtol=1e-6, err_msg=name)
        assert (layer.get_param(name) != old[name][0]).any()


def test_a_step_stops_at_the_bounds_and_is_taken_once(x):
    layer, optimizer = learning(x), Adam(5.0)
    go_back(layer, x)
    layer.finish_update(optimizer)
    delay = layer.get_param("delay").copy()
    assert set(np.unique(delay)) == {0, 8}
    layer.finish_update(optimizer)
    assert optimizer.nr_update[layer.id, "delay"] == 1


def test_averages_are_of_the_values_and_using_them_leaves_no_trace(x):
    layer, optimizer, average = learning(x), Adam(0.05), None
    for step in range(1, 6):
        go_back(layer, x)
        layer.finish_update(optimizer)
        now, decay = layer.get_param("delay"), (1 + step) / (10 + step)
        average = now.copy() if step == 1 else decay * average + (1 - decay) * now
    latest = now.copy()
    with layer.use_params(optimizer.averages):
        np.testing.assert_allclose(layer.get_param("delay"), average, rtol=1e-5)
        go_back(layer, x)
    np.testing.assert_array_equal(layer.get_param("delay"), latest)


@pytest.mark.parametrize("dt", [0.1, 0.3])
def test_a_delay_halfway_between_steps_acts_as_it_reads_on_every_route(dt, backend):
    layer = snn.DelayedSynapse(60, 1, max_delay=61 * dt, dt=dt)
    plain.with_values(layer, W=1, delay=(np.arange(60)[:, None] + 0.5) * dt)
    x, (params, apply) = np.float32(np.arange(64) == 0)[None, :, None], snn.to_jax(layer)
    steps = np.rint(snn.get_value(layer, "delay")[:, 0] / dt)
    for y in (layer.predict(x), jax.jit(apply)(params, x)):
        np.testing.assert_array_equal(y[0].argmax(axis=0), steps)
