import numpy as np
import plain
import pytest
from thinc.api import SGD, Linear, chain

import snnlayers as snn
from snnlayers import LIF, Readout, SpikingLayer, TrainingWarning, fit, plot, record, set_value


def test_a_recording_matches_a_count_by_hand(backend):
    layer = SpikingLayer(3, 2, neuron=LIF(tau_mem=1e9), recurrent=True, dt=0.5)
    plain.with_values(layer, W=[[0.5, 0], [0, 0], [1, 1]], W_rec=[[0, 0, 0], [-1, 0, 0], [0, 0, 0]])
    samples = [np.tile([1, 0], (length, 1)) for length in (4, 2)]
    recording = record(layer, samples, energy=snn.Energy(1, 10, 100))
    (only,) = recording.values()
    assert only.spikes[0].T.tolist() == [[0, 1, 0, 1], [0, 0, 0, 0], [1, 1, 1, 1]]
    assert only.voltages[0][:, :2].T.tolist() == [[0.5, 0, 0.5, 0], [0, 0, -1, -1]]
    assert only.rates.tolist() == [1000, 0, 2000] and only.silent == only.saturated == 1 / 3
    assert (only.synaptic_operations, only.neuron_updates) == (6 * 2 + 3, 18)
    assert recording.energy_joules == pytest.approx((15 + 1800) * 1e-12)
    np.testing.assert_array_equal(recording.output[1], only.spikes[1])


def test_held_input_readouts_and_shared_layers():
    x, shared = plain.noise(4, 6), snn.benchmark(SpikingLayer(6, n_steps=9), "twice")
    model = chain(shared, shared, snn.Repeat(3), Readout(2)).initialize(X=x)
    recording = record(model, x)
    assert list(recording) == ["twice", "twice'", "Readout"] and "twice'" in repr(recording)
    np.testing.assert_allclose(recording["twice"].spikes.mean(axis=1), shared.predict(x))
    assert (recording["twice"].multiply_adds, recording["twice"].synaptic_operations) == (144, 0)
    assert recording["Readout"].spikes is None and recording["Readout"].voltages.shape == (4, 3, 2)


@pytest.fixture
def task():
    X, labels = snn.data.interval_task(32, span=4)
    model = chain(SpikingLayer(5), snn.benchmark(SpikingLayer(5), "second"), Readout(8))
    return model.initialize(X=X), (X, labels)


@pytest.mark.parametrize(("bias", "trouble"), [(-9, "has gone silent"), (9, "is wholly saturated")])
def test_fit_names_a_layer_that_is_silent_or_saturated(task, bias, trouble):
    set_value(task[0].layers[1], "b", bias)
    with pytest.warns(TrainingWarning, match=f"'second' {trouble}") as caught:
        history = fit(*task, epochs=2, progress=False)
    assert len(caught) == 1 and history.firing_rates["second"] == [bias > 0] * 2


def test_fit_names_a_layer_that_has_diverged(task):
    task[0].layers[1].get_param("W")[0, 0] = np.nan
    with pytest.raises(FloatingPointError, match="W of 'second' has diverged"):
        fit(*task, progress=False)


def test_fit_names_a_gradient_that_explodes():
    x, model = plain.noise(8, 2), chain(Linear(2, 2), Linear(1, 2)).initialize()
    model.layers[1].get_param("W")[:] = 1e4
    with pytest.warns(TrainingWarning, match="'linear #1' has a gradient that explodes"):
        fit(model, (x, x[:, 0]), epochs=1, optimizer=SGD(0.0), progress=False)


def test_figures_hold_the_data_and_their_units(task):
    spikes = np.zeros((2, 8, 4))
    spikes[1, [2, 6], [3, 0]] = 1
    ax = plot.raster(spikes, sample=1, dt=0.5)
    assert ax.lines[0].get_xydata().tolist() == [[1, 3], [3, 0]] and ax.get_xlabel() == "Time (ms)"
    assert plot.voltages(spikes[1], neurons=[3], ax=ax) is ax and ax.lines[1].get_ydata()[2] == 1
    rate = plot.population_rate(spikes[1], window=5)
    np.testing.assert_allclose(rate.patches[0].get_data().values, [250 / 5, 250 / 3])
    counts = [
        patch.get_data().values.tolist() for patch in plot.delays([0, 0, 2], [1, 2, 2]).patches
    ]
    assert counts == [[2, 0, 1], [0, 1, 2]]
    history = fit(*task, epochs=2, progress=False)
    assert plot.history(history).lines[0].get_ydata().tolist() == history.loss
    with pytest.raises(ValueError, match="spikes must be"):
        plot.raster(np.zeros(3))


def test_thincs_dense_layers_are_counted_and_other_layers_are_named():
    gain = snn.JaxWrapper(lambda p, x: p["gain"] * x, {"gain": 1.0})
    model, x = chain(Linear(5), gain, snn.SpikingLayer(4)), np.float32([[0.5, 0, 0.2]])
    recording = snn.record(model.initialize(X=x), x)
    assert list(recording) == ["linear", "SpikingLayer"] and recording["linear"].multiply_adds == 10
    assert recording["linear"].energy_joules == pytest.approx(46e-12, rel=1e-6, abs=0)
    assert "Not counted: jax_wrapper" in repr(recording)
