"""A new type of synapses, written here and nowhere else, on every route."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import plain
import pytest
from thinc.api import chain

import snnlayers as snn
from snnlayers import core, kernels
from snnlayers.core.ensemble import run_in_jax
from snnlayers.kernels import registry


class DepressingParams(NamedTuple):
    W: jax.Array
    use: jax.Array


@dataclass(frozen=True)
class Depressing(core.Synapses):
    """Each spike uses up a share of its sender's resources, which recover in `tau` ms."""

    tau: float = 20.0

    def values(self):
        return DepressingParams(core.Weight(), core.Scale(("nI",), start=0.3, low=0.01, high=1))

    def init_state(self, params, spikes):
        return jnp.ones(spikes.shape)

    def step(self, params, resources, spikes):
        released = params.use[None] * resources * spikes
        return released @ params.W.T, 1 - (1 - resources + released) * np.exp(-self.dt / self.tau)


def by_hand(x, values, dt=1.0):
    """A leaky integrator behind such synapses, with such feedback."""
    (n_out, n_in), y = values["W"].shape, np.zeros((len(x) + 1, len(values["W"])))
    left, left_rec = np.ones(n_in), np.ones(n_out)
    for t, sent in enumerate(x):
        out, back = values["use"] * left * sent, values["use_rec"] * left_rec * y[t]
        y[t + 1] = np.exp(-dt / 10) * y[t] + values["W"] @ out + values["W_rec"] @ back
        left = 1 - (1 - left + out) * np.exp(-dt / 20)
        left_rec = 1 - (1 - left_rec + back) * np.exp(-dt / 20)
    return y[1:]


def spiking(**options):
    return snn.SpikingLayer(6, synapses=Depressing(), feedback=Depressing(5.0), **options)


@pytest.fixture
def x():
    return plain.spikes(5, 12, 4, rate=0.4)


def test_output_and_gradient_are_those_of_a_plain_loop(x, backend):
    layer = snn.SpikingLayer(
        3, neuron=snn.LI(), synapses=Depressing(), feedback=Depressing(), dt=0.5
    )
    snn.set_value(layer.initialize(X=x), "W_rec", 0.1 * plain.noise(3, 3))
    values = {name: np.float64(snn.get_value(layer, name)) for name in layer.param_names}
    y, backprop = layer.begin_update([x[0], x[1, :7]])
    plain.assert_all_close(y, [by_hand(x[0], values, 0.5), by_hand(x[1, :7], values, 0.5)])
    backprop([np.ones_like(y[0]), np.zeros_like(y[1])])
    for name in ("use", "use_rec"):
        nudged = [values | {name: values[name] + step} for step in (1e-5, -1e-5)]
        up, down = (by_hand(x[0], near, 0.5).sum() for near in nudged)
        assert layer.get_grad(name).sum() == pytest.approx((up - down) / 2e-5, rel=1e-3)


def test_it_trains_within_its_range():
    X, labels = snn.data.interval_task(192, n_classes=2, span=5)
    model = chain(snn.SpikingLayer(24, synapses=Depressing()), snn.Readout())
    history = snn.fit(model, (X, labels), epochs=25, learn_rates={"use": 0.1}, progress=False)
    use = model.layers[0].get_param("use")
    assert history.loss[-1] < 0.6 * history.loss[0]
    assert use.std() > 0.01 and use.min() >= 0.01 and use.max() <= 1


@pytest.mark.parametrize("options", [{}, {"normalize": True, "checkpoint": True}])
def test_it_compiles_streams_and_is_shared_out(x, options, passes):
    model = chain(spiking(**options), snn.Readout(2, reduce=None)).initialize(X=x)
    expected, dy = model.predict(x), plain.noise(5, 12, 2)
    gradients = [model(x, is_train=False)[1](dy), *plain.take_gradients(model)]
    for twin in (snn.jit(model), snn.data_parallel(model), snn.model_parallel(model)):
        y, backprop = twin(x, is_train=False)
        found = [y, backprop(dy), *plain.take_gradients(model)]
        plain.assert_all_close(found, [expected, *gradients])
    stream, (params, apply) = snn.Stream(model), snn.to_jax(model)
    passes.clear()
    chunks = np.concatenate([stream(chunk) for chunk in np.split(x, 3, axis=1)], axis=1)
    plain.assert_all_close([chunks, apply(params, x)], [expected, expected])
    assert len(passes) == 3


def test_it_is_recorded(x):
    layer = spiking().initialize(X=x)
    (recorded,) = snn.record(layer, x).values()
    np.testing.assert_array_equal(recorded.spikes, layer.predict(x))
    assert recorded.spikes.any() and recorded.voltages.shape == (5, 12, 6)
    assert recorded.synaptic_operations == 6 * (x.sum() + recorded.spikes.sum())


def test_a_file_holds_its_values_and_not_its_code(x, tmp_path):
    layer = spiking().initialize(X=x)
    np.testing.assert_array_equal(
        spiking().from_bytes(layer.to_bytes()).predict(x), layer.predict(x)
    )
    with pytest.raises(ValueError, match="'Depressing', which a file cannot hold"):
        snn.SpikingLayer(6, synapses=Depressing(9.0)).from_bytes(layer.to_bytes())
    with pytest.raises(ValueError, match="'Depressing', which a file cannot hold"):
        snn.save(layer, tmp_path)
    with pytest.raises(ValueError, match="synapses like Depressing"):
        snn.to_nir(layer)


def test_a_back_end_can_be_registered_for_it(x, monkeypatch):
    class Doubling:
        def gain(self, ensemble, params, x):
            return len(x) - 4

        def supports(self, ensemble, params, state):
            return True

        def run(self, *parts):
            activity = run_in_jax(*parts)
            return activity._replace(y=2 * activity.y)

    layer = snn.SpikingLayer(2, synapses=Depressing(3.0)).initialize(X=x[:3])
    with snn.use_backend("core"):
        expected = layer.predict(x)
    monkeypatch.setattr(registry, "_BACKENDS", {})
    kernels.register(Depressing, Doubling())
    plain.assert_all_close([layer.predict(x), layer.predict(x[:2])], [2 * expected, expected[:2]])


@dataclass(frozen=True)
class Idle(core.Synapses):
    def values(self):
        return DepressingParams(core.Weight(), core.Scale(("nI",)))


@dataclass(frozen=True)
class Unstarted(Idle):
    step = Depressing.step


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"synapses": Depressing}, "must be an instance"),
        ({"synapses": Idle()}, "Idle needs a step or a run"),
        ({"synapses": Unstarted()}, "use of Unstarted must be .* with a start"),
        ({"synapses": Depressing(), "max_delay": 3}, "max_delay is for the built-in synapses"),
        ({"feedback": Depressing(), "self_connections": False}, "self_connections is for"),
        (
            {"synapses": Depressing(), "neuron": snn.Neuron(lambda p, s, x: (x, s), {"use": 1})},
            "two of the layer's values are named 'use'",
        ),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        snn.SpikingLayer(3, **options)
