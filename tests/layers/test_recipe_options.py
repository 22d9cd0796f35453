"""The options that published recipes need, and defaults for sensors."""

import jax
import numpy as np
import plain
import pytest
from thinc.api import Adam, Config, NumpyOps, Ragged, chain, fix_random_seed, registry, uniform_init

import snnlayers as snn

X, LABELS = snn.data.interval_task(24, n_classes=3, seed=0)
QUIET = {"epochs": 3, "progress": False}


def reloaded(model, folder):
    snn.save(model, folder)
    return snn.load(folder)


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (snn.SpikingLayer, (4, 9, 5)),
        (snn.Readout, (4, 9, 5)),
        (lambda n, **more: snn.DelayedSynapse(n, max_delay=2, **more), (4, 9, 5)),
        (snn.Conv2d, (2, 3, 2, 4, 4)),
    ],
)
def test_no_bias_and_an_initializer_whose_draw_is_used_as_it_is(make, shape, tmp_path):
    x, drawn = plain.spikes(*shape), []

    def init_W(ops, shape):
        drawn.append(uniform_init(ops, shape, lo=0.2, hi=0.3))
        return drawn[-1]

    layer = make(3, bias=False, init_W=init_W).initialize(X=x).initialize(X=x)
    np.testing.assert_array_equal(snn.get_value(layer, "W"), drawn[1])
    layer = reloaded(layer, tmp_path)
    y, backprop = layer.begin_update(x)
    backprop(plain.noise(*y.shape))
    layer.finish_update(Adam(0.1))
    assert "b" not in layer.param_names and not snn.get_value(layer, "b").any()


def test_a_config_gives_a_slope_and_orthogonal_feedback():
    text = """
    [model]
    @layers = "snnlayers.SpikingLayer.v1"
    nO = 6
    recurrent = true
    init_W_rec = {"@initializers": "snnlayers.orthogonal_init.v1", "gain": 0.5}
    neuron = {"@layers": "snnlayers.LIF.v1", "surrogate": "arctan", "slope": 4}
    """
    layer = registry.resolve(Config().from_str(text))["model"].initialize(X=X)
    weight = snn.get_value(layer, "W_rec")
    np.testing.assert_allclose(weight @ weight.T, 0.25 * np.eye(6), atol=1e-6)
    assert layer.attrs["program"].neuron.dynamics.surrogate == snn.Arctan(4)


def test_feedback_dropout_removes_synapses_in_training_alone(backend):
    layer = snn.SpikingLayer(
        40, 40, neuron=snn.LI(tau_mem=1e-3), recurrent=True, recurrent_dropout=0.25
    )
    plain.with_values(layer, W=np.eye(40), W_rec=1)
    x = np.stack([np.eye(40), np.zeros((40, 40))], axis=1)
    np.testing.assert_allclose(layer.predict(x)[:, 1], 1)
    first, second = (layer.begin_update(x)[0][:, 1] for _ in range(2))
    np.testing.assert_allclose(np.unique(first), [0, 4 / 3], rtol=1e-6)
    assert (first == 0).mean() == pytest.approx(0.25, abs=0.04) and (first != second).any()


@pytest.mark.parametrize("twin", [lambda model: model, snn.jit, snn.data_parallel])
def test_late_spikes_arrive_in_the_room_after_each_sample(twin):
    synapse = plain.with_values(snn.DelayedSynapse(1, 1, max_delay=4), W=1, delay=4)
    model, lengths = twin(chain(snn.PadTime(4), synapse)), np.array([3, 21, 7], np.int32)
    samples = [plain.noise(n, 1) for n in lengths]
    expected = [np.pad(x, ((4, 0), (0, 0))) for x in samples]
    Y, backprop = model.begin_update(samples)
    plain.assert_all_close([*Y, *backprop(Y)], expected + samples)
    ragged = model.predict(Ragged(np.concatenate(samples), lengths))
    plain.assert_all_close([ragged.data, ragged.lengths], [np.concatenate(expected), lengths + 4])
    padded = model.predict(NumpyOps().list2padded(samples))
    plain.assert_all_close(NumpyOps().padded2list(padded), expected)
    for x in samples:
        plain.assert_all_close([model.predict(x[None])[0, 4:]], [x])


def test_fit_counts_the_room_as_it_would_silence_in_the_data():
    samples, losses = [x[: 20 + n] for n, x in enumerate(X)], []
    for room, inputs in (5, samples), (0, [np.pad(x, ((0, 5), (0, 0))) for x in samples]):
        fix_random_seed(0)
        model = chain(snn.PadTime(room), snn.SpikingLayer(6, max_delay=5), snn.Readout())
        losses.append(snn.fit(model, (inputs, LABELS), **QUIET).loss)
    np.testing.assert_allclose(*losses, rtol=1e-5)


def test_a_shared_setting_gets_the_sum_of_the_neurons_gradients(backend):
    x, dy, found = plain.noise(3, 9, 4), plain.noise(3, 9, 4), []
    for shared in "tau_mem", ():
        layer = snn.LIF(learn="tau_mem", shared=shared).initialize(X=x)
        layer.begin_update(x)[1](dy)
        found.append(layer.get_grad("tau_mem"))
    plain.assert_all_close([found[0]], [found[1].sum(keepdims=True)])


def test_a_readouts_time_constant_has_the_gradient_of_finite_differences():
    layer = snn.Readout(2, learn="tau_mem", tau_mem=4, normalize_outputs=False).initialize(X=X)
    layer.begin_update(X)[1](np.ones((24, 2), np.float32))
    found, ends = layer.get_grad("tau_mem").copy(), []
    for tau in 4.05, 3.95:
        snn.set_value(layer, "tau_mem", tau)
        ends.append(layer.predict(X).sum(axis=0))
    np.testing.assert_allclose(found, (ends[0] - ends[1]) / 0.1, rtol=0.02)


@pytest.mark.parametrize("twin", [lambda model: model, snn.model_parallel])
def test_settings_are_drawn_in_their_ranges_and_stay_there(twin, tmp_path):
    ranges = {"tau_mem": (2, 3), "coupling": (-0.5, 0), "jump": (0.1, 0.3)}
    neuron = snn.AdLIF(
        learn=list(ranges), ranges=ranges, draw=["tau_mem", "coupling"], shared="jump"
    )
    readout = snn.Readout(3, learn="tau_mem", shared="tau_mem", ranges={"tau_mem": (9, 11)})
    model = chain(snn.SpikingLayer(60, neuron=neuron), readout).initialize(X=X)
    assert snn.get_value(model.layers[0], "tau_mem").std() == pytest.approx(12**-0.5, rel=0.25)
    model = reloaded(model, tmp_path)
    snn.fit(twin(model), (X, LABELS), learn_rates=dict.fromkeys(ranges, 5.0), **QUIET)
    for name, ends in ranges.items():
        value = model.layers[0].get_param(name)
        assert (
            value.shape == ((1,) if name == "jump" else (60,))
            and np.isin(value, np.float32(ends)).any()
        )
        assert np.float32(ends[0]) <= value.min() and value.max() <= np.float32(ends[1])
    assert 9 <= model.layers[1].get_param("tau_mem").item() <= 11


def test_a_setting_that_was_set_is_not_drawn():
    neuron = snn.LIF(learn="tau_mem", ranges={"tau_mem": (2, 30)}, draw="tau_mem")
    snn.set_value(neuron, "tau_mem", 7)
    assert (snn.get_value(snn.SpikingLayer(5, neuron=neuron).initialize(X=X), "tau_mem") == 7).all()


def test_a_negative_coupling_raises_the_voltage_at_rest():
    neurons = snn.AdLIF(coupling=-0.5, tau_adapt=5, threshold=100)
    voltage = snn.record(neurons, np.full((1, 600, 1), 0.01, np.float32))["AdLIF"].voltages
    assert voltage[0, -1, 0] == pytest.approx(0.01 / -np.expm1(-0.1) / 0.5, rel=1e-3)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: snn.LIF(shared="tau_mem"), "shared needs a setting that is in learn"),
        (lambda: snn.LIF(learn="tau_mem", draw="tau_mem"), "give it a finite range"),
        (lambda: snn.LIF(learn="tau_mem", ranges={"tau_mem": (0, 5)}), "must lie above 0"),
        (lambda: snn.LIF(learn="tau_mem", ranges={"tau_mem": (2, 5)}), "from 2 to 5"),
        (lambda: snn.LIF(learn="tau_mem", shared="tau_mem", tau_mem=[2, 3]), "must be a scalar"),
        (lambda: snn.LIF(surrogate=snn.Arctan(2), slope=3), "given by name"),
        (lambda: snn.AdLIF(coupling=-2), "at least -1"),
        (lambda: snn.SpikingLayer(recurrent_dropout=0.1), "needs feedback"),
        (lambda: snn.SpikingLayer(init_W_rec=snn.orthogonal_init), "needs feedback"),
        (lambda: snn.PadTime(-1), "duration"),
    ],
)
def test_mistakes_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def readings(offsets, units):
    """Short, smooth series of unequal lengths."""
    rng = np.random.default_rng(0)
    series = [rng.normal(size=(n, 3)).cumsum(axis=0) for n in rng.integers(5, 15, 24)]
    return [np.float32(x * units + offsets) for x in series]


def test_a_sensors_offsets_and_units_change_nothing(tmp_path):
    results = []
    for offsets, units in ([100, 0, 0], [1, 1, 1]), ([1013, -9.8, 5e4], [0.5, 0.01, 300]):
        fix_random_seed(0)
        samples = readings(offsets, units)
        model = chain(snn.SpikingLayer(8, max_delay=3, neuron=snn.LI()), snn.Readout())
        loss = snn.fit(model, (samples, LABELS), **QUIET).loss
        results.append([np.array(loss), reloaded(model, tmp_path).predict(samples)])
    plain.assert_all_close(*results, 2e-3)
    rows = np.concatenate(samples)
    found = [snn.get_value(model.layers[0], name) for name in ("input_mean", "input_scale")]
    np.testing.assert_allclose(found, [rows.mean(axis=0), rows.std(axis=0)], rtol=1e-3)
    assert not model.layers[1].attrs["program"].standardize


def test_zeros_that_pad_a_sensors_series_are_silence_on_every_route():
    samples = readings([1013, 20, 0], [1, 1, 1])
    padded = np.stack([np.pad(x, ((0, 15 - len(x)), (0, 0))) for x in samples])
    layer = snn.DelayedSynapse(3, max_delay=0)
    layer.initialize(X=padded)
    rows, is_reading = np.concatenate(samples), padded.any(axis=2, keepdims=True)
    expected = ((padded - rows.mean(axis=0)) / rows.std(axis=0) * is_reading) @ layer.get_param(
        "W"
    ).T
    params, apply = snn.to_jax(layer)
    found = layer.predict(padded), snn.Stream(layer)(padded), jax.jit(apply)(params, padded)
    plain.assert_all_close(found, [expected] * 3, 1e-3)
    plain.assert_all_close(
        snn.from_nir(snn.to_nir(layer)).predict(samples), layer.predict(samples), 1e-3
    )


@pytest.mark.parametrize(
    ("x", "options"),
    [
        (X, {}),
        (plain.spikes(8, 20, 4, rate=0.95), {}),
        (np.random.default_rng(0).poisson(3, (8, 20, 4)), {}),
        (np.random.default_rng(0).normal(size=(8, 20, 4)), {}),
        (np.full((8, 20, 4), 2.5), {}),
        (readings([1013, 0, 0], [1, 1, 1]), {"standardize": False}),
        (readings([1013, 0, 0], [1, 1, 1]), {"init_W": uniform_init}),
    ],
)
def test_events_tidy_values_and_given_weights_are_taken_as_they_are(x, options):
    layer = snn.SpikingLayer(4, **options).initialize(X=x)
    assert "input_mean" not in layer.attrs["fixed"]


def test_frozen_weights_keep_their_scaling_and_new_ones_get_their_own(tmp_path):
    samples, others = readings([1013, 20, 0], [1, 1, 1]), readings([900, 0, 5], [2, 2, 2])
    layer = snn.Readout(2).initialize(X=samples)
    expected = layer.predict(samples)
    layer = snn.freeze(snn.Readout(2).from_bytes(layer.to_bytes())).initialize(X=others)
    np.testing.assert_array_equal(layer.predict(samples), expected)
    snn.unfreeze(layer).initialize(X=others)
    assert snn.get_value(layer, "input_mean")[0] == pytest.approx(900, abs=3)
    assert "input_mean" not in layer.initialize(X=plain.spikes(4, 9, 3)).attrs["fixed"]
    raw = reloaded(snn.Readout(2, standardize=False).initialize(X=samples), tmp_path)
    assert "input_mean" not in raw.initialize(X=samples).attrs["fixed"]


def test_room_before_the_first_layer_keeps_it_first_and_needs_longer_targets():
    samples = readings([1013, 20, 0], [1, 1, 1])
    model = chain(snn.PadTime(3), snn.SpikingLayer(4), snn.Readout(2, reduce=None))
    with pytest.raises(ValueError, match="PadTime adds 3 steps"):
        snn.fit(model, (samples, [np.arange(len(x)) % 2 for x in samples]))
    snn.fit(model, (samples, [np.arange(len(x) + 3) % 2 for x in samples]), **QUIET)
    assert snn.get_value(model.layers[1], "input_mean")[0] == pytest.approx(1013, abs=2)
