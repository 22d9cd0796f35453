from pathlib import Path

import jax.numpy as jnp
import numpy as np
import plain
import pytest
from thinc.api import chain

import snnlayers as snn
from snnlayers import ALIF, IF, LIF, AdLIF, Izhikevich, Neuron, SpikingLayer, core
from snnlayers.kernels import fused


@pytest.mark.parametrize("reset", ["subtract", "zero"])
@pytest.mark.parametrize(("name", "tau_syn"), [("leaky", None), ("synaptic", 2)])
def test_spikes_and_gradients_are_snntorchs(backend, reset, name, tau_syn):
    theirs = np.load(Path(__file__).parents[1] / "fixtures/snntorch.npz")
    spikes, backprop = LIF(tau_syn=tau_syn, reset=reset).begin_update(theirs["x"])
    assert spikes.any()
    np.testing.assert_array_equal(spikes, theirs[f"{name} {reset} spikes"])
    plain.assert_all_close([backprop(theirs["dy"])], [theirs[f"{name} {reset} dx"]])


def by_hand(name, x):
    beta, rho, v, slow, spikes = 1 if name == "IF" else np.exp(-0.1), np.exp(-1 / 20), 0, 0, []
    for drive in x:
        v = beta * v + drive - (name == "AdLIF") * (1 - beta) * slow
        threshold = 1 + (name == "ALIF") * slow
        spikes.append(v >= threshold)
        v -= threshold * spikes[-1]
        slow = rho * slow + 0.3 * spikes[-1] + (name == "AdLIF") * (1 - rho) * 2 * v
    return spikes


@pytest.mark.parametrize(
    "make",
    [IF, lambda: ALIF(tau_adapt=20, jump=0.3), lambda: AdLIF(tau_adapt=20, jump=0.3, coupling=2)],
)
def test_spikes_match_a_plain_loop(backend, make):
    layer, x = make(), 0.3 + 0.3 * plain.noise(1, 150, 1)
    np.testing.assert_array_equal(layer.predict(x).ravel(), by_hand(layer.name, x.ravel()))


def intervals(current=10, **settings):
    spikes = Izhikevich(dt=0.1, **settings).predict(np.full((1, 4000, 1), current))
    return np.diff(np.flatnonzero(spikes)) * 0.1


def test_izhikevich_shows_the_published_patterns(backend):
    regular, fast = intervals(), intervals(a=0.1, d=2)
    assert regular[0] < 0.7 * regular[-1] and 40 < regular[-1] < 50  # it adapts
    assert fast.max() < 10 and np.ptp(fast[3:]) < 0.1 * fast.mean()
    bursting = intervals(c=-55, d=4)
    assert bursting[:2].max() < 5 and bursting[2:].min() > 25  # one burst, and then single spikes
    chattering = intervals(c=-50, d=2)
    assert (chattering > 40).sum() >= 5 and (chattering < 7).mean() > 0.7
    assert len(intervals(2, b=0.25, d=2)) > 3 and not len(intervals(2))  # a low threshold


def resonate(p, state, x):
    v, u = state
    v, u = p["decay"] * (v * jnp.cos(p["turn"]) - u * jnp.sin(p["turn"])) + x, 0.5 * (u + v)
    spikes = core.spike(v - 1, snn.SuperSpike())
    return spikes, (v - spikes, u)


NEURONS = {
    "IF": lambda: IF(learn="threshold"),
    "ALIF": lambda: ALIF(tau_syn=2, refractory=1, learn=["jump", "tau_adapt"]),
    "AdLIF": lambda: AdLIF(learn=["coupling", "jump", "tau_mem"]),
    "Izhikevich": lambda: Izhikevich(learn=["sensitivity", "jump"]),
    "own": lambda: Neuron(resonate, {"decay": 0.9, "turn": 0.3}, initial=(0, 0), learn="turn"),
}


@pytest.mark.parametrize("name", NEURONS)
def test_each_runs_on_the_kernels_with_feedback_and_delays(name, monkeypatch):
    x, dy, results, runs = plain.spikes(3, 25, 12), plain.noise(3, 25, 7), [], []
    layer = SpikingLayer(7, neuron=NEURONS[name](), max_delay=3, recurrent_delay=(1, 4))
    assert 0.01 < layer.initialize(X=x).predict(x).mean() < 0.2
    simulate = fused.run
    monkeypatch.setattr(fused, "run", lambda *args: runs.append(1) or simulate(*args))
    for backend in ("core", "kernels"):
        with snn.use_backend(backend):
            y, backprop = layer.begin_update(x)
            results.append([y, backprop(dy), *plain.take_gradients(layer)])
    assert runs and all(array.any() for array in results[0])
    plain.assert_all_close(*results, 1e-3)


def test_built_in_neurons_are_saved_and_a_users_needs_its_function(tmp_path):
    x = plain.spikes(3, 25, 12)
    built_in = [SpikingLayer(5, neuron=make()) for make in list(NEURONS.values())[:-1]]
    model = chain(*built_in, AdLIF(jump=0.7, threshold=0.5)).initialize(X=x)
    snn.save(model, tmp_path)
    loaded = snn.load(tmp_path)
    assert [n.attrs["program"] for n in loaded.layers] == [n.attrs["program"] for n in model.layers]
    np.testing.assert_array_equal(
        snn.record(loaded, x)["AdLIF"].voltages, snn.record(model, x)["AdLIF"].voltages
    )
    own = SpikingLayer(5, neuron=NEURONS["own"]()).initialize(X=x)
    twin = SpikingLayer(5, neuron=NEURONS["own"]()).from_bytes(own.to_bytes())
    np.testing.assert_array_equal(twin.predict(x), own.predict(x))
    with pytest.raises(ValueError, match="resonate"):
        SpikingLayer(5).from_bytes(own.to_bytes())


def test_a_users_step_may_be_simple_and_still_shows_nan(backend):
    layer = Neuron(lambda p, state, x: (state[0] + x > 1, (state[0] + x,)), initial=[0.5])
    y = layer.predict(np.float32([0.3, 0.3, np.nan]).reshape(1, 3, 1))
    np.testing.assert_array_equal(y.ravel(), [0, 1, np.nan])
    with pytest.raises(ValueError, match="cannot be named 'b'"):
        Neuron(resonate, {"b": 1})
    with pytest.raises(ValueError, match="with 1 variables"):
        Neuron(lambda p, state, x: (x, x)).predict(plain.noise(1, 2, 1))
