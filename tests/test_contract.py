"""What holds for every layer."""

import gc
import pickle
from functools import lru_cache

import jax
import jax.numpy as jnp
import numpy as np
import plain
import pytest
from thinc.api import Adam, Linear, NumpyOps, Ragged, chain, noop, residual

import snnlayers
from snnlayers import (
    LI,
    LIF,
    DelayedSynapse,
    FirstSpikeReadout,
    JaxWrapper,
    Readout,
    SpikingLayer,
    get_value,
    reduce_time,
    set_value,
    with_time,
)
from snnlayers.bridge.routes import passes
from snnlayers.timing.compilations import COUNT

LAYERS = {
    "LIF": lambda: LIF(tau_syn=2, learn=["tau_mem", "threshold"]),
    "LI": lambda: LI(learn="tau_mem"),
    "DelayedSynapse": lambda: DelayedSynapse(4, max_delay=5),
    "SpikingLayer": lambda: SpikingLayer(4, max_delay=5, recurrent=True),
    "SpikingLayer, late": lambda: SpikingLayer(4, recurrent_delay=(1, 5), self_connections=False),
    "FirstSpikeReadout": lambda: FirstSpikeReadout(4, max_delay=2),
    "Readout": lambda: Readout(4, max_delay=5),
    "with_time": lambda: with_time(Linear(4)),
    "reduce_time": lambda: reduce_time("max"),
}


@pytest.fixture(params=LAYERS)
def make(request):
    return LAYERS[request.param]


@pytest.fixture
def x():
    return plain.spikes(8, 12, 3, rate=0.4)


@pytest.fixture
def layer(make, x):
    """A layer after one step of training."""
    layer = make().initialize(X=x)
    y, backprop = layer.begin_update(x)
    backprop(plain.noise(*y.shape))
    layer.finish_update(Adam(0.05))
    return layer


def test_results_are_plain_arrays_and_backprop_works_after_prediction(layer, x):
    dy, results = plain.noise(*layer.predict(x).shape), []
    for is_train in (True, False):
        y, backprop = layer(x, is_train)
        results.append([y, backprop(dy), *plain.take_gradients(layer)])
    for array in results[0]:
        assert type(array) is np.ndarray and array.dtype == np.float32
        assert array.flags.writeable and array.flags.c_contiguous and array.any()
    plain.assert_all_close(*results)


def test_copies_pickles_and_checkpoints_are_whole_and_independent(make, layer, x, tmp_path):
    expected, size = layer.predict(x), len(layer.to_bytes())
    layer.predict(x[:5])
    layer.to_disk(tmp_path / "layer")
    assert (tmp_path / "layer").stat().st_size == size
    twins = layer.copy(), pickle.loads(pickle.dumps(layer)), make().from_disk(tmp_path / "layer")
    for node in layer.walk():
        for name in node.param_names:
            node.get_param(name)[:] += 1
    for twin in twins:
        np.testing.assert_allclose(twin.predict(x[:5]), expected[:5], atol=1e-5)


def test_any_array_gives_the_result_of_clean_floats(layer, x, backend):
    read_only = x.copy()
    read_only.flags.writeable = False
    forms = [x.astype(kind) for kind in (np.float64, np.float16, bool, np.uint8, np.int64, ">f4")]
    forms += [np.asfortranarray(x), np.repeat(x, 2, axis=2)[..., ::2], read_only, jnp.asarray(x)]
    expected = layer.predict(x.copy())
    for form in forms:
        y, backprop = layer.begin_update(form)
        assert backprop(np.ones(y.shape)).shape == x.shape
        np.testing.assert_allclose(y, expected, atol=1e-5)
        np.testing.assert_array_equal(form, x)


def test_an_empty_batch_and_a_single_step(layer, x):
    whole = layer.predict(x)
    y, backprop = layer.begin_update(x[:0])
    assert y.shape == (0, *whole.shape[1:]) and backprop(y).shape == x[:0].shape
    first = layer.predict(x[:, :1])
    expected = whole[:, :1] if whole.ndim == 3 else layer.predict([s[:1] for s in x])
    np.testing.assert_allclose(first, expected, atol=1e-5)


def test_each_row_equals_its_sample_alone(layer, x, backend):
    whole = layer.predict(x)
    for part in (slice(2, 5), slice(7, 8)):
        np.testing.assert_allclose(layer.predict(x[part]), whole[part], atol=1e-5)


def test_a_short_sample_is_not_affected_by_a_long_one(layer, backend):
    short, long = plain.spikes(5, 3, rate=0.6), plain.spikes(50, 3)
    alone, backprop = layer.begin_update(short[None])
    dy = plain.noise(*alone.shape)
    expected = [alone[0], backprop(dy)[0], *plain.take_gradients(layer)]
    both, backprop = layer.begin_update([long, short])
    dx = backprop([0 * both[0], dy[0]] if alone.ndim == 3 else np.concatenate([0 * dy, dy]))
    plain.assert_all_close([both[1], dx[1], *plain.take_gradients(layer)], expected)


def test_containers_come_back_as_they_went_in(layer):
    ops, samples = NumpyOps(), [plain.spikes(length, 3, rate=0.5) for length in (4, 9, 2, 6)]
    expected = layer.predict(samples)
    forms = [
        (ops.list2padded(samples), ops.padded2list),
        (
            Ragged(np.concatenate(samples), np.int32([4, 9, 2, 6])),
            lambda r: ops.unflatten(r.data, r.lengths),
        ),
    ]
    for X, to_list in forms:
        Y, backprop = layer.begin_update(X)
        plain.assert_all_close(Y if isinstance(Y, np.ndarray) else to_list(Y), expected)
        assert [dx.shape for dx in to_list(backprop(Y))] == [x.shape for x in samples]


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_input_that_is_not_finite_shows(backend, bad, x):
    for make in (LIF, lambda: LIF(refractory=20), LAYERS["SpikingLayer"], lambda: SpikingLayer(4)):
        layer, spoilt = make().initialize(X=x), x.copy()
        spoilt[2, 4] = bad
        y = layer.predict(spoilt)
        assert np.isnan(y[2]).any() and np.isfinite(y[3]).all()


@pytest.mark.parametrize("name", ["W", "b", "delay", "W_rec"])
def test_diverged_parameters_show(backend, name, x):
    layer = LAYERS["SpikingLayer"]().initialize(X=x)
    layer.get_param(name)[:] = np.nan
    assert np.isnan(layer.predict(x)).any()


def test_a_call_leaves_nothing_behind(backend):
    synapse = plain.with_values(DelayedSynapse(2, 2, max_delay=5), W=1, delay=5)
    model = chain(chain(residual(chain(synapse, LIF())), LI()), LI())
    last_moment, silence = np.zeros((2, 1, 8, 2), np.float32)
    last_moment[:, -2] = 1
    assert model.begin_update(last_moment)[0].any()
    assert not model.predict(silence).any()


def test_batch_and_time_are_not_confused(backend):
    x = np.zeros((6, 6, 1), np.float32)
    x[2, 4] = 1
    layer = plain.with_values(SpikingLayer(1, 1, max_delay=2), W=1.5, delay=1)
    assert np.argwhere(layer.predict(x)).tolist() == [[2, 5, 0]]


@pytest.mark.parametrize("kind", [bool, np.uint8, np.int32])
def test_discrete_input_gets_a_zero_gradient(kind):
    x = plain.spikes(40, 50, 30).astype(kind)
    y, backprop = SpikingLayer(4).initialize(X=x).begin_update(x)
    dx = backprop(np.ones_like(y))
    assert dx.shape == x.shape and dx.dtype == np.float32 and dx.flags.writeable and not dx.any()


def test_counts_beyond_a_byte_and_negative_input_keep_their_value(backend):
    layer = plain.with_values(DelayedSynapse(1, 2, max_delay=1), W=1, delay=0)
    assert layer.predict(np.array([[[300, -7]]])).item() == 293


def test_compilations_are_few(backend):
    layer = SpikingLayer(3, 9, max_delay=3.25).initialize()
    start = COUNT.compilations
    for _ in range(50):
        set_value(layer, "W", plain.noise(3, 9))
        set_value(layer, "delay", np.random.uniform(0, 3, (3, 9)))
        layer.predict(plain.spikes(2, 10, 9))
    assert COUNT.compilations - start == 1
    x = plain.spikes(2, 60, 9)
    whole = layer.predict(x)
    for length in range(11, 51):
        np.testing.assert_array_equal(layer.predict(x[:, :length]), whole[:, :length])
    assert COUNT.compilations - start <= 5


@pytest.mark.parametrize("fn", [lambda p, x: x, lambda p, x: jnp.exp(x), lambda p, x: p["a"]])
def test_writing_to_a_large_result_changes_nothing_else(fn):
    x = np.asarray(jax.device_put(plain.noise(300, 300)))  # aligned, so that JAX shares it
    layer = JaxWrapper(fn, {"a": x})
    untouched = x.copy()
    y, backprop = layer.begin_update(x)
    dy = y.copy()
    expected = backprop(dy).copy()
    y[:] = 0
    backprop(dy)[:] = 0
    np.testing.assert_array_equal(backprop(dy), expected)
    np.testing.assert_array_equal(x, untouched)
    np.testing.assert_array_equal(layer.get_param("a"), untouched)


def test_a_wrapped_function_trains_with_stock_adam():
    layer = JaxWrapper(lambda p, x: x @ p["W"] + p["b"], {"W": jnp.zeros((3, 1)), "b": 0.0})
    x, optimizer = plain.noise(32, 3), Adam(0.05)
    for _ in range(300):
        y, backprop = layer.begin_update(x)
        backprop(y - (x @ np.float32([[1], [-2], [0.5]]) + 3))
        layer.finish_update(optimizer)
    learned = [*layer.get_param("W").ravel(), *layer.get_param("b")]
    np.testing.assert_allclose(learned, [1, -2, 0.5, 3], atol=1e-2)
    np.testing.assert_array_equal(layer.copy().predict(x), layer.predict(x))


def test_a_checkpoint_brings_its_settings(x):
    neuron = LIF(tau_mem=[3, 4, 5, 6], tau_syn=2, reset="zero", learn="threshold")
    saved = SpikingLayer(4, neuron=neuron, max_delay=3, dt=0.5).initialize(X=x)
    loaded = SpikingLayer(4).from_bytes(saved.to_bytes())
    np.testing.assert_array_equal(loaded.predict(x), saved.predict(x))
    assert get_value(loaded, "tau_mem").tolist() == [3, 4, 5, 6]


@pytest.mark.parametrize("wrap", [lambda layer: layer, snnlayers.jit])
def test_refilling_the_input_before_backprop_changes_nothing(layer, x, backend, wrap):
    model = wrap(chain(layer, noop()))
    y, backprop = model.begin_update(x.copy())
    dy = plain.noise(*y.shape)
    expected = [backprop(dy), *plain.take_gradients(layer)]
    _, backprop = model.begin_update(x)
    x[:] = 1 - x
    plain.assert_all_close([backprop(dy), *plain.take_gradients(layer)], expected)


def after_other_batch_sizes(model, x):
    for size in (2, 3, 4):
        model.predict(x[:size])
    return model


@pytest.mark.parametrize("wrap", [lambda layer: layer, snnlayers.jit])
@pytest.mark.parametrize("name", [*LAYERS, "normalised", "held", "images"])
def test_a_padded_batch_gives_what_an_exact_one_does(name, backend, wrap):
    def regularised():
        return snnlayers.add_rate_penalty(SpikingLayer(4, normalize=True))

    def images():
        return chain(snnlayers.Conv2d(2), snnlayers.add_rate_penalty(LIF()), snnlayers.MaxPool2d())

    make = (LAYERS | {"normalised": regularised, "held": regularised, "images": images})[name]
    x = plain.spikes(5, *{"held": (3,), "images": (2, 1, 6, 6)}.get(name, (12, 3)), rate=0.4)
    exact = chain(make(), noop()).initialize(X=x)
    padded = after_other_batch_sizes(wrap(chain(make(), noop()).from_bytes(exact.to_bytes())), x)
    dy, results = plain.noise(*exact.predict(x).shape), []
    for model in (exact, padded):
        y, backprop = model.begin_update(x)
        results.append([y, backprop(dy), *plain.take_gradients(model), model.predict(x)])
    plain.assert_all_close(*results)


def test_every_batch_size_needs_a_handful_of_compilations():
    layer, x = SpikingLayer(3, 7).initialize(), plain.spikes(200, 5, 7)
    whole, start = layer.predict(x), COUNT.compilations
    for size in range(1, 201):
        np.testing.assert_array_equal(layer.predict(x[:size]), whole[:size])
    assert COUNT.compilations - start <= 10


def test_compiled_code_that_is_no_longer_used_is_freed(monkeypatch):
    monkeypatch.setattr(passes, "_passes", lru_cache(4)(passes._Passes))
    layer, client = JaxWrapper(lambda p, x: x.sum(axis=0)), jax.devices()[0].client
    gc.collect()
    before = len(client.live_executables())
    for size in range(1, 30):
        assert layer.predict(np.ones((size, 1))) == size
    gc.collect()
    assert len(client.live_executables()) <= before + 4


@pytest.mark.parametrize("source", ["the user", "a layer", "a chain"])
def test_a_large_array_that_the_user_holds_may_be_refilled_too(source, backend):
    x = plain.spikes(8, 100, 64)
    if source != "the user":
        x = (LI() if source == "a layer" else chain(LI(), LI())).begin_update(x)[0]
    model, expected = chain(chain(noop(), DelayedSynapse(1, max_delay=0)), noop()), x.sum((0, 1))
    y, backprop = model.initialize(X=x).begin_update(x)
    x[:] = 7
    backprop(np.ones_like(y))
    np.testing.assert_allclose(plain.take_gradients(model)[0][0], expected, rtol=1e-4)
