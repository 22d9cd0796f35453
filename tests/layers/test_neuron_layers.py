import jax.numpy as jnp
import numpy as np
import plain
import pytest
from thinc.api import Adam

from snnlayers import LI, LIF, SpikingLayer, get_value, set_dt, set_value, use_backend


def test_the_reset_falls_in_the_same_step(backend):
    spikes = LIF(tau_mem=-1 / np.log(0.8)).predict(np.full((1, 6, 1), 0.6))
    assert spikes.ravel().tolist() == [0, 1, 0, 1, 0, 1]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"reset": "zero", "threshold": 0.7},
        {"tau_syn": 3, "dt": 0.5},
        {"refractory": 3},
        {"refractory": 1.0, "tau_syn": 2, "reset": "zero", "dt": 0.25},
    ],
    ids=str,
)
def test_spikes_match_a_plain_loop(backend, settings):
    x, tau_mem = plain.noise(2, 60, 3) + 0.4, [4, 10, 25]
    spikes = LIF(tau_mem=tau_mem, **settings).initialize(X=x).predict(x)
    for sample, neuron in np.ndindex(2, 3):
        expected = plain.lif(x[sample, :, neuron], tau_mem[neuron], **settings)
        assert spikes[sample, :, neuron].tolist() == expected
        assert sum(expected) > 2


def test_an_integrator_and_its_gradient_match_the_closed_form(backend):
    x, t = np.zeros((1, 12, 1), np.float32), np.arange(12) * 0.5
    x[0, 0] = 1
    layer = LI(tau_mem=4, learn="tau_mem", dt=0.5).initialize(X=x)
    voltage, backprop = layer.begin_update(x)
    backprop(np.ones_like(voltage))
    np.testing.assert_allclose(voltage.ravel(), np.exp(-t / 4), rtol=1e-5)
    by_tau = (t / 4**2 * np.exp(-t / 4)).sum()
    np.testing.assert_allclose(layer.get_grad("tau_mem"), by_tau, rtol=1e-4)


def test_a_users_surrogate_sets_the_gradient(backend):
    x = np.float32([[[0.5, 1.25]]])
    _, backprop = LIF(surrogate=lambda u: jnp.exp(-(u**2))).begin_update(x)
    np.testing.assert_allclose(backprop(np.ones_like(x)), np.exp(-((x - 1) ** 2)), rtol=1e-5)


def test_a_time_constant_stays_in_range_and_comes_back():
    x = np.ones((1, 10, 2), np.float32)
    layer = LI(learn="tau_mem").initialize(X=x)

    def push(sign):
        optimizer = Adam(0.5)
        for _ in range(200):
            voltage, backprop = layer.begin_update(x)
            backprop(np.full_like(voltage, sign))
            layer.finish_update(optimizer)
        tau = get_value(layer, "tau_mem")
        np.testing.assert_allclose(layer.predict(x)[0, 1], 1 + np.exp(-1 / tau), rtol=1e-5)
        return tau

    for sign, limit in [(1, 0.2), (-1, 1e4), (1, 0.2)]:
        np.testing.assert_allclose(push(sign), limit)


@pytest.mark.parametrize("decoupled", [True, False])
def test_weight_decay_drags_weights_but_not_delays_or_time_constants(decoupled):
    x = plain.spikes(2, 10, 3)
    neuron = LIF(learn=["tau_mem", "threshold"])
    layer = SpikingLayer(4, max_delay=8, neuron=neuron).initialize(X=x)
    before = {name: get_value(layer, name) for name in ("W", "delay", "tau_mem", "threshold")}
    optimizer = Adam(0.05, L2=0.5, L2_is_weight_decay=decoupled)
    for _ in range(100):
        y, backprop = layer.begin_update(x)
        backprop(np.zeros_like(y))
        layer.finish_update(optimizer)
    assert np.abs(get_value(layer, "W")).sum() < 0.2 * np.abs(before.pop("W")).sum()
    for name, value in before.items():
        np.testing.assert_array_equal(get_value(layer, name), value)


def test_settings_can_be_changed_after_building():
    x = plain.noise(1, 50, 1) + 0.6
    layer = LIF().initialize(X=x)
    set_value(layer, "refractory", 1.1)
    set_value(layer, "tau_mem", 3)
    set_dt(layer, 0.5)
    assert get_value(layer, "refractory") == 1.0
    assert layer.predict(x).ravel().tolist() == plain.lif(x.ravel(), 3, refractory=1, dt=0.5)


def test_a_spiking_layer_copies_its_neuron_and_gives_it_its_own_dt():
    neuron, x = LIF(tau_mem=3, refractory=0.5), plain.noise(1, 50, 1) + 0.6
    layer = plain.with_values(SpikingLayer(1, 1, neuron=neuron, dt=0.25), W=1)
    set_value(neuron, "tau_mem", 50)
    assert layer.predict(x).ravel().tolist() == plain.lif(x.ravel(), 3, refractory=0.5, dt=0.25)


def test_a_list_of_mixed_types_loses_no_fraction():
    samples = [np.ones((3, 1), np.uint8), np.full((2, 1), 0.25)]
    ones, quarters = LI(tau_mem=1 / np.log(2)).predict(samples)
    np.testing.assert_allclose(ones[:, 0], [1, 1.5, 1.75], rtol=1e-6)
    np.testing.assert_allclose(quarters[:, 0], [0.25, 0.375], rtol=1e-6)


@pytest.mark.parametrize("reset", ["delayed", "multiple"])
def test_other_libraries_resets_train_alike_on_both_backends(reset):
    x, results = plain.spikes(4, 30, 5), []
    neuron = LIF(reset=reset, learn=["tau_mem", "threshold"])
    layer = SpikingLayer(6, neuron=neuron, recurrent_delay=(1, 3)).initialize(X=x)
    dy = plain.noise(4, 30, 6)
    for backend in ("core", "kernels"):
        with use_backend(backend):
            y, backprop = layer.begin_update(6 * x)
            results.append([y, backprop(dy), *plain.take_gradients(layer)])
    assert (y.max() > 1) == (reset == "multiple")
    plain.assert_all_close(*results)
