"""What the user set is kept, or refused. It is never dropped."""

import numpy as np
import plain
import pytest
from thinc.api import SGD, Adam, Linear, Relu, Softmax, chain

import snnlayers as snn
from snnlayers import LI, LIF, Readout, SpikingLayer, fit, get_value, set_dt, set_value

X, LABELS = snn.data.interval_task(16, n_classes=2, n_channels=4, span=4)
STILL = {"epochs": 1, "optimizer": SGD(0.0), "progress": False}


@pytest.mark.parametrize("nI", [4, None])
@pytest.mark.parametrize(
    ("make", "name"),
    [
        *[
            (lambda nI: SpikingLayer(3, nI, max_delay=4, recurrent_delay=(1, 3)), name)
            for name in ("W", "b", "delay", "W_rec", "delay_rec")
        ],
        (lambda nI: SpikingLayer(3, nI, max_delay=4, learn_delays=False), "delay"),
        (lambda nI: SpikingLayer(3, nI, normalize=True), "norm_gain"),
        (lambda nI: snn.DelayedSynapse(3, nI, max_delay=4), "delay"),
        (lambda nI: Readout(3, nI), "W"),
        (lambda nI: snn.FirstSpikeReadout(3, nI), "W"),
        (lambda nI: snn.SpikeGLM(nI, max_delay=2), "b"),
    ],
)
def test_initialisation_fills_in_only_what_is_missing(make, name, nI):
    layer = snn.benchmark(make(nI))
    set_value(layer, name, 2)
    with snn.log_timings(enabled=False):
        assert (get_value(layer.initialize(X=X), name) == 2).all()
        assert np.isfinite(layer.predict(X)).all()


@pytest.mark.filterwarnings("ignore::snnlayers.TrainingWarning")
def test_fit_starts_from_given_values():
    layer, weight, stock = SpikingLayer(3, 4, max_delay=5), plain.noise(3, 4), Linear(2, 3)
    set_value(layer, "delay", 3)
    layer.set_param("W", weight.copy())
    stock.set_param("W", np.ones((2, 3), "f"))
    fit(chain(layer, snn.reduce_time(), stock), (X, LABELS), **STILL)
    assert (get_value(layer, "delay") == 3).all() and (stock.get_param("W") == 1).all()
    np.testing.assert_array_equal(get_value(layer, "W"), weight)


def test_a_given_filter_is_not_rescaled():
    layer = snn.Conv2d(2, 1)
    set_value(layer, "W", 0.25)
    assert (get_value(layer.initialize(X=np.ones((1, 2, 1, 4, 4))), "W") == 0.25).all()


def test_initialising_again_forgets_the_training_and_keeps_what_was_given():
    layer = SpikingLayer(3, max_delay=5)
    set_value(layer, "delay", 3)
    model = chain(layer, Readout())
    fit(model, (X, LABELS), epochs=2, optimizer=Adam(0.2), progress=False)
    weight = get_value(layer, "W")
    assert (get_value(layer, "delay") != 3).any()
    model.initialize(X=X)
    assert (get_value(layer, "delay") == 3).all() and (get_value(layer, "W") != weight).all()


@pytest.mark.parametrize("make", [lambda: Relu(3), lambda: SpikingLayer(3)])
def test_a_frozen_layer_survives_initialisation_and_stays_frozen_in_a_file(make, tmp_path):
    rows = np.random.random((16, 4)).astype("f")
    layer = snn.freeze(make().initialize(X=rows))
    weight = layer.get_param("W").copy()
    snn.save(chain(layer, Softmax(2)).initialize(X=rows), tmp_path)
    model = snn.load(tmp_path)
    optimizer = Adam(0.1, L2=0.1)
    for route in (model, snn.jit(model), model):
        guesses, backprop = route.begin_update(rows)
        backprop(guesses - np.eye(2, dtype="f")[LABELS])
        route.finish_update(optimizer)
    np.testing.assert_array_equal(model.layers[0].get_param("W"), weight)
    assert model.layers[1].get_param("W").any()


def test_a_spiking_layer_takes_its_neurons_step():
    layer = plain.with_values(SpikingLayer(1, 1, neuron=LI(dt=0.1)), W=1)
    y = layer.predict(np.eye(3, 1)[None])
    np.testing.assert_allclose(y.ravel(), np.exp(-0.1 / 10 * np.arange(3)), rtol=1e-6)
    for own in (0.1, 1):
        with pytest.raises(ValueError, match=rf"dt=0.5 disagrees with the neuron's dt={own}"):
            SpikingLayer(neuron=LI(dt=own), dt=0.5)


def test_a_spiking_layer_takes_over_its_neurons_freezing():
    layer = SpikingLayer(3, neuron=snn.freeze(LIF(learn="tau_mem")))
    fit(chain(layer, Readout()), (X, LABELS), epochs=1, progress=False)
    assert (get_value(layer, "tau_mem") == 10).all()


@pytest.mark.parametrize(
    ("make", "bias"),
    [
        (lambda: SpikingLayer(1, 1), 0.1),
        (lambda: SpikingLayer(1, 1, neuron=LIF(tau_syn=5)), 0.02),
        (lambda: SpikingLayer(1, 1, neuron=snn.IF()), 0.03),
        (lambda: SpikingLayer(1, 1, neuron=snn.Izhikevich()), 5),
        (lambda: chain(snn.DelayedSynapse(1, 1, max_delay=1), LIF()), 0.1),
    ],
)
def test_a_bias_drives_the_same_rate_at_any_step(make, bias):
    model, counts = make().initialize(), []
    set_value(next(node for node in model.walk() if node.has_param("b")), "b", bias)
    for dt in (1, 0.5, 0.1):
        counts.append(set_dt(model, dt).predict(np.zeros((1, round(2000 / dt), 1))).sum())
    assert counts[0] > 15 and counts == pytest.approx([counts[0]] * 3, rel=0.08)


def test_a_readout_gives_the_same_voltages_at_a_finer_step():
    layer = Readout(2, 1, reduce=None, normalize_outputs=False, tau_mem=[5, 9])
    layer = plain.with_values(layer, W=[[3], [-1]], b=[0.2, 0.4])
    coarse = layer.predict(np.eye(30, 1)[None])
    fine = set_dt(layer, 0.25).predict(np.eye(120, 1, -3)[None])
    np.testing.assert_allclose(fine[:, 3::4], coarse, atol=1e-5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: LIF(tau_syn=1, learn="tau_syn"), "cannot take dt=10: tau_syn must be from 2"),
        (lambda: snn.SpikeGLM(max_delay=20), "bins of a SpikeGLM"),
        (lambda: snn.with_time(Linear(4)), "'linear' does not know the step"),
        (lambda: snn.RateEncoder(), "counts its time in steps"),
        (lambda: LI(), "sends voltages"),
    ],
)
def test_a_step_at_which_something_would_change_its_meaning_is_refused(make, message):
    model = chain(make(), SpikingLayer(2)).initialize(X=X.clip(0, 1))
    set_value(model.layers[1], "b", 0.1)
    before = model.to_bytes()
    with pytest.raises(ValueError, match=message):
        set_dt(model, 10)
    assert model.to_bytes() == before


def test_weights_that_a_transform_cannot_reach_are_refused():
    with pytest.raises(ValueError, match="the weights of 'relu' cannot be transformed"):
        snn.transform_weights(chain(Relu(4), SpikingLayer(3)), snn.Quantize(4))
