"""Spike-time gradients against a simulation in continuous time."""

import jax
import jax.numpy as jnp
import numpy as np
import plain
import pytest
from scipy.optimize import brentq
from thinc.api import Adam

from snnlayers import (
    LI,
    LIF,
    FirstSpikeReadout,
    SpikingLayer,
    core,
    evaluate,
    fit,
    get_value,
    set_dt,
)

TAU_MEM, TAU_SYN, END = 10.0, 2.0, 20.0
START = {"W": 1.6, "delay": 1.0, "W_rec": 0.9, "delay_rec": 2.0}


def exact_spikes(arrivals, refractory):
    """When a neuron fires, given `(time, weight)` inputs. Between events there is a closed form."""
    t, v, i, free, spikes = 0.0, 0.0, 0.0, 0.0, []

    def after(span):
        lift = (np.exp(-span / TAU_MEM) - np.exp(-span / TAU_SYN)) / (1 / TAU_SYN - 1 / TAU_MEM)
        return v * np.exp(-span / TAU_MEM) + i * lift

    for time, weight in [*sorted(a for a in arrivals if a[0] < END), (END, 0)]:
        while t < time:
            span = (min(free, time) if t < free else time) - t
            grid = np.linspace(0, span, 500)
            if t >= free and (above := grid[after(grid) >= 1]).size:
                span = brentq(lambda s: after(s) - 1, 0, above[0], xtol=1e-13)
                spikes.append(t + span)
                v, free = 0.0, t + span + refractory
            elif t >= free:
                v = after(span)
            t, i = t + span, i * np.exp(-span / TAU_SYN)
        i += weight
    return spikes


def exact_loss(values, refractory):
    """The summed spike times of two neurons, the second of which is driven through feedback."""
    first = exact_spikes([(values["delay"], values["W"])], refractory)
    second = exact_spikes([(t + values["delay_rec"], values["W_rec"]) for t in first], refractory)
    assert len(first) >= 2 and second
    return sum(first) + sum(second)


def exact_gradient(refractory):
    def slope(name):
        ends = [exact_loss(START | {name: START[name] + h}, refractory) for h in (1e-6, -1e-6)]
        return (ends[0] - ends[1]) / 2e-6

    return np.array([slope(name) for name in START])


def layer_gradient(dt, queue="lossless", **neuron):
    neuron = LIF(tau_mem=TAU_MEM, tau_syn=TAU_SYN, gradient="spike_time", **neuron)
    layer = SpikingLayer(
        2, 1, neuron=neuron, max_delay=1, recurrent_delay=(1, 2), queue=queue, dt=dt
    )
    weights = {"W": [[START["W"]], [0]], "W_rec": [[0, 0], [START["W_rec"], 0]]}
    plain.with_values(layer, **START | weights)
    times = np.arange(round(END / dt))[None, :, None] * dt
    _, backprop = layer.begin_update(times == 0)
    backprop(times.repeat(2, axis=2))
    return np.array([layer.get_grad(name)[int("rec" in name), 0] for name in START])


@pytest.mark.parametrize("reset", ["subtract", "zero"])
@pytest.mark.parametrize("refractory", [0, 0.3])
def test_gradients_converge_to_those_of_continuous_time(backend, reset, refractory):
    coarse, fine = (
        np.abs(
            layer_gradient(dt, reset=reset, refractory=refractory) / exact_gradient(refractory) - 1
        ).max()
        for dt in (0.1, 0.005)
    )
    assert fine < 0.03 and fine < coarse / 2


def test_a_bounded_queue_carries_spike_times_too():
    np.testing.assert_allclose(layer_gradient(0.005, queue=4), exact_gradient(0), rtol=0.03)


def test_a_constant_current_needs_no_synapse():
    dt, drive = 0.005, 0.2
    times = np.arange(2000)[None, :, None] * dt
    spikes, backprop = LIF(gradient="spike_time", dt=dt).begin_update(0 * times + drive * dt)
    assert spikes.sum() == 1  # at -10 * log(1 - 1 / (10 * drive))
    expected = -10 / (drive * (10 * drive - 1))
    assert backprop(times).sum() * dt == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("queue", ["lossless", "newest", 2])
def test_forward_and_reverse_mode_agree(queue):
    circuit = core.Circuit(core.TimedIntegrateAndFire(), 2, 0.1, 3, queue, timed=True)
    x = plain.spikes(2, 150, 2, rate=0.03)
    free = {"W": 1 + plain.noise(3, 2) / 3, "W_rec": plain.noise(3, 3) / 4}
    free |= {"delay": np.random.uniform(0, 2, (3, 2)), "delay_rec": np.random.uniform(1, 3, (3, 3))}

    def loss(free):
        params = free | {"b": jnp.zeros(3), "tau_mem": 10.0, "tau_syn": 2.0, "threshold": 1.0}
        spikes, _ = core.simulate(circuit, params, core.init_state(circuit, params, x), x)
        return (spikes * jnp.cos(jnp.arange(150) / 30)[None, :, None]).sum()

    forward, reverse = (jax.tree.leaves(jax.jit(d(loss))(free)) for d in (jax.jacfwd, jax.jacrev))
    assert all(gradient.any() for gradient in forward)
    plain.assert_all_close(forward, reverse, 1e-3)


def test_a_double_exponential_synapse_matches_its_closed_form(backend):
    times = np.arange(4000)[None, :, None] * 0.005
    voltage = LI(tau_mem=1e9, tau_syn=4, tau_rise=1, dt=0.005).predict(times == 0)
    charge = 4 / 3 * (4 * (1 - np.exp(-times / 4)) - (1 - np.exp(-times)))
    np.testing.assert_allclose(voltage, charge, atol=0.01)


def test_the_first_spike_and_its_gradient_match_continuous_time(backend):
    layer = FirstSpikeReadout(1, 1, tau_syn=TAU_SYN, max_delay=1, dt=0.005)
    times, backprop = plain.with_values(layer, W=1.2, delay=0.5).begin_update(
        np.eye(1, 1000)[..., None]
    )
    backprop(np.ones((1, 1)))
    early, exact, late = (exact_spikes([(0.5, 1.2 + h)], 0)[0] for h in (1e-6, 0, -1e-6))
    assert times.item() == pytest.approx(exact, abs=0.01)
    assert layer.get_grad("W").item() == pytest.approx((early - late) / 2e-6, rel=0.03)
    assert layer.get_grad("delay").item() == pytest.approx(1, rel=0.03)


def test_silent_outputs_learn_to_fire():
    labels = np.arange(64) % 2
    X = np.zeros((64, 30, 2), bool)
    X[np.arange(64), 3, labels] = True
    layer = plain.with_values(FirstSpikeReadout(2, 2), W=-0.2)
    assert (layer.predict(X) > 30).all()
    fit(layer, (X, labels), epochs=60, optimizer=Adam(0.02), progress=False)
    assert (layer.predict(X)[np.arange(64), labels] < 30).all() and evaluate(
        layer, (X, labels)
    ) == 1


def test_a_fine_step_learns_at_an_ordinary_rate_and_keeps_its_drive():
    x = plain.spikes(8, 800, 20, rate=0.0025)
    layer = SpikingLayer(16, dt=0.05).initialize(X=x)
    y, backprop = layer.begin_update(x)
    backprop(-np.ones_like(y))
    layer.finish_update(Adam(5e-3))
    assert y.mean() < layer.predict(x).mean() < 1.5 * y.mean()
    resting = get_value(layer, "b") / -np.expm1(-0.05 / 10)
    np.testing.assert_allclose(
        get_value(set_dt(layer, 0.3), "b") / -np.expm1(-0.3 / 10), resting, rtol=1e-5
    )


def train_on(layer, x):
    y, backprop = layer.initialize(X=x).begin_update(x)
    backprop(y)


def timed(**settings):
    return LIF(gradient="spike_time", **settings)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: SpikingLayer(neuron=timed()), "needs tau_syn"),
        (lambda: train_on(timed(), plain.spikes(2, 20, 3)), "needs tau_syn"),
        (lambda: SpikingLayer(neuron=timed(tau_syn=2), normalize=True), "normalize must be False"),
        (lambda: train_on(SpikingLayer(neuron=timed(tau_syn=2)), plain.noise(4, 3)), "2-D batch"),
        (lambda: timed(detach_reset=True), "detach_reset must be False"),
        (lambda: LIF(tau_rise=1), "tau_rise needs tau_syn"),
    ],
)
def test_what_has_no_true_gradient_is_refused(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()
