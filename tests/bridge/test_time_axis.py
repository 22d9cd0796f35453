"""Layers side by side, and Thinc's own layers where they meet a sequence."""

import jax
import numpy as np
import plain
import pytest
import thinc.api as thinc
from thinc.api import LSTM, LayerNorm, Linear, NumpyOps, Ragged, chain, residual, with_padded

import snnlayers as snn
from snnlayers import LI, Conv2d, Readout, SpikingLayer

X = plain.spikes(4, 10, 3, rate=0.4)
ROUTES = {
    "fit": lambda model: snn.fit(model, (X, np.arange(4) % 2), progress=False),
    "evaluate": lambda model: snn.evaluate(model, (X, np.arange(4) % 2)),
    "jit": lambda model: snn.jit(model).predict(X),
    "to_jax": lambda model: (lambda params, apply: apply(params, X))(*snn.to_jax(model)),
    "record": lambda model: snn.record(model, X),
    "Stream": lambda model: snn.Stream(model)(X),
}
MISTAKES = {
    "snnlayers.concatenate": lambda: thinc.concatenate(SpikingLayer(3), SpikingLayer(3)),
    "with_time": LayerNorm,
}
WRAPS = {
    "bare": lambda layer: layer,
    "timed and nested": lambda layer: chain(LI(), snn.benchmark(layer)),
    "compiled, after a user's layer": lambda layer: snn.jit(
        chain(thinc.Model("mine", lambda model, x, is_train: (x, lambda dy: dy)), layer)
    ),
}


@pytest.fixture(autouse=True)
def _no_timings():
    with snn.log_timings(enabled=False):
        yield


@pytest.mark.parametrize("wrap", WRAPS)
@pytest.mark.parametrize("remedy", MISTAKES)
@pytest.mark.parametrize("route", ROUTES)
def test_a_stock_layer_that_would_mistake_the_time_axis_is_refused(route, remedy, wrap):
    layer = MISTAKES[remedy]().initialize(X=X)
    with pytest.raises(ValueError, match=remedy):
        ROUTES[route](chain(WRAPS[wrap](layer), Readout(2, 3).initialize()))


@pytest.mark.parametrize(
    ("make", "inputs", "remedy"),
    [
        (lambda: thinc.add(Conv2d(2), Conv2d(2)), np.ones((4, 2, 1, 5, 5)), "snnlayers.add"),
        (lambda: thinc.add(SpikingLayer(2), SpikingLayer(2)), list(X), "snnlayers.add"),
        (lambda: thinc.concatenate(SpikingLayer(2), SpikingLayer(5)), X, "snnlayers.concatenate"),
        (lambda: residual(Linear(3)), X, "with_time"),
        (lambda: with_padded(LSTM(3)), X, "as a list"),
        (lambda: snn.with_time(thinc.expand_window()), X, "take the batch for one sequence"),
    ],
)
def test_fit_names_the_remedy_before_initialisation_fails(make, inputs, remedy):
    with pytest.raises(ValueError, match=remedy):
        snn.fit(chain(make(), Readout()), (inputs, np.arange(4) % 2))


def test_a_stream_refuses_a_stock_layer_with_a_state_and_fit_takes_it():
    model = chain(with_padded(LSTM(3)), Readout())
    history = snn.fit(model, (list(X), np.arange(4) % 2), epochs=9, progress=False)
    assert history.loss[-1] < history.loss[0]
    with pytest.raises(ValueError, match="start again at each chunk"):
        snn.Stream(model)


CONTAINERS = {
    "array": (lambda x: x, list),
    "list": (list, list),
    "Ragged": (
        lambda x: Ragged(np.concatenate(x), np.int32(list(map(len, x)))),
        lambda r: NumpyOps().unflatten(r.data, r.lengths),
    ),
    "Padded": (lambda x: NumpyOps().list2padded(list(x)), NumpyOps().padded2list),
}


@pytest.mark.parametrize("wrap", [lambda model: model, snn.jit])
@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("operator", ["|", "+"])
def test_side_by_side_layers_give_what_each_gives_alone(operator, container, wrap):
    first, second = SpikingLayer(4, max_delay=2), SpikingLayer(4)
    with snn.operators():
        model = (first | second if operator == "|" else first + second).initialize(X=X)
    dy = plain.noise(4, 10, model.get_dim("nO"))
    (a, back_a), (b, back_b) = first.begin_update(X), second.begin_update(X)
    y = np.concatenate([a, b], axis=2) if operator == "|" else a + b
    expected = [y, back_a(dy[..., :4]) + back_b(dy[..., -4:]), *plain.take_gradients(model)]

    pack, samples = CONTAINERS[container]
    Y, backprop = wrap(model).begin_update(pack(X))
    found = [np.array(samples(Y)), np.array(samples(backprop(pack(dy))))]
    plain.assert_all_close([*found, *plain.take_gradients(model)], expected)


def test_images_are_joined_by_their_channels_on_every_route(tmp_path):
    frames, convolutions = plain.spikes(2, 3, 1, 5, 6), [Conv2d(n) for n in (2, 2, 3)]
    with snn.operators():
        model = (convolutions[0] + convolutions[1] | convolutions[2]).initialize(X=frames)
    a, b, c = (layer.predict(frames) for layer in convolutions)
    snn.save(model, tmp_path)
    params, apply = snn.to_jax(model)
    routes = model.predict, snn.load(tmp_path).predict, snn.Stream(model), snn.jit(model).predict
    for route in (*routes, lambda x: jax.jit(apply)(params, x)):
        np.testing.assert_allclose(route(frames), np.concatenate([a + b, c], 2), atol=1e-5)


def test_outputs_that_do_not_match_are_named():
    with pytest.raises(ValueError, match=r"one shape; got \(4, 10, 2\) from .*\(4, 10, 1\)"):
        snn.add(SpikingLayer(2), SpikingLayer(1)).initialize(X=X).predict(X)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: thinc.Relu(8) @ "a" >> SpikingLayer,
        lambda: LI() | SpikingLayer,
        lambda: snn.with_time(SpikingLayer),
        lambda: snn.fit(SpikingLayer, (X, X)),
        lambda: SpikingLayer(neuron=SpikingLayer),
        lambda: snn.Stream(SpikingLayer),
        lambda: snn.save(SpikingLayer, "unused"),
    ],
)
def test_a_factory_that_was_not_called_is_named(mistake):
    with snn.operators(), pytest.raises(TypeError, match=r"Call it: SpikingLayer\(\.\.\.\)"):
        mistake()
