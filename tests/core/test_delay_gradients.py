"""Gradients of delays and spike times against closed forms, and a teacher's delays recovered."""

import jax
import jax.numpy as jnp
import numpy as np
import plain
import pytest
from thinc.api import SGD, Dropout, Linear, Relu, chain

import snnlayers as snn

TAU = 5.0


def one_spike(time, dt, n_steps):
    return (np.arange(n_steps) == round(time / dt)).astype(np.float32).reshape(1, -1, 1)


def true_slope(lateness):
    """That of `1 - exp(-|lateness| / tau)`."""
    return np.sign(lateness) * np.exp(-abs(lateness) / TAU) / TAU


def timed(**settings):
    return snn.LIF(tau_syn=2, gradient="spike_time", **settings)


@pytest.mark.parametrize("lateness", [-3, 3])
@pytest.mark.parametrize("dt", [1.0, 0.25])
@pytest.mark.parametrize("queue", ["lossless", "newest", 2])
def test_a_delay_under_van_rossum_has_the_closed_form(backend, queue, dt, lateness):
    layer = snn.DelayedSynapse(1, 1, max_delay=12, queue=queue, dt=dt)
    plain.with_values(layer, W=1, delay=8)
    if dt == 1:  # three steps from the kink, a Gaussian of one step still touches it
        snn.set_delay_width(layer, 0.5)
    y, backprop = layer.begin_update(one_spike(2, dt, round(24 / dt)))
    gradient, loss = snn.van_rossum_loss(y, one_spike(10 - lateness, dt, y.shape[1]), TAU, dt)
    backprop(gradient)
    assert loss == pytest.approx(1 - np.exp(-3 / TAU), rel=1e-4)
    assert layer.get_grad("delay")[0, 0] == pytest.approx(true_slope(lateness), rel=0.03)


@pytest.mark.parametrize("lateness", [-3, 3])
@pytest.mark.parametrize("name", ["delay", "delay_rec"])
@pytest.mark.parametrize("queue", ["lossless", "oldest"])
def test_a_spike_time_under_van_rossum_has_the_closed_form(backend, queue, name, lateness):
    """The first neuron fires once, and makes the second one do so. Each crossing errs by dt / 3."""
    dt, n_steps = 0.025, 800
    options = {"max_delay": 6, "recurrent_delay": (1, 6), "queue": queue, "dt": dt}
    layer = snn.SpikingLayer(2, 1, neuron=timed(refractory=30), **options)
    plain.with_values(layer, W=[[1.2], [0]], W_rec=[[0, 0], [1.2, 0]], delay=3, delay_rec=4)
    x = one_spike(1, dt, n_steps)
    y, backprop = layer.begin_update(x)
    assert y.sum(axis=1).tolist() == [[1, 1]]
    target = np.concatenate([y[..., :1], np.roll(y[..., 1:], round(-lateness / dt), axis=1)], 2)
    gradient = 2 * snn.van_rossum_loss(y, target, TAU, dt)[0]  # a sum over both neurons
    backprop(gradient)
    found = layer.get_grad(name)[0 if name == "delay" else 1, 0]
    assert found == pytest.approx(true_slope(lateness), rel=0.03)

    params, apply = snn.to_jax(layer)
    change = jax.tree.map(jnp.zeros_like, params)
    change["0.SpikingLayer"][name] += 1
    moved = jax.jvp(lambda params: apply(params, x), (params,), (change,))[1]
    assert (moved * gradient).sum() == pytest.approx(true_slope(lateness), rel=0.03)


@pytest.mark.parametrize("width", [1, 3, 12])
@pytest.mark.parametrize("per", ["synapse", "axon"])
def test_a_width_smooths_the_gradient_and_leaves_the_output(backend, per, width):
    x, dy = plain.spikes(3, 50, 4), plain.noise(3, 50, 2)
    layer = snn.DelayedSynapse(2, max_delay=3, per=per, dt=0.5).initialize(X=x)
    before = layer.predict(x)
    y, backprop = snn.set_delay_width(layer, width * 0.5).begin_update(x)
    backprop(dy)
    steps = np.broadcast_to(2 * snn.get_value(layer, "delay"), (2, 4)).astype(int)
    expected = plain.delay_gradient(x, snn.get_value(layer, "W"), steps, dy, 0.5, width)
    plain.assert_all_close([y], [before])
    plain.assert_all_close(
        [layer.get_grad("delay")], [expected.sum(0) if per == "axon" else expected]
    )


def test_fit_narrows_the_width_by_equal_factors_and_leaves_none_behind(tmp_path):
    x, y = plain.spikes(4, 40, 3), plain.noise(4, 40, 2)
    model = snn.DelayedSynapse(2, max_delay=9).initialize(X=x)
    by_hand, options = model.copy(), {"loss": "mse", "progress": False}
    snn.fit(model, (x, y), epochs=3, delay_width=(12, 0.75), optimizer=SGD(0.5), **options)
    for width in (12, 3, 0.75):
        snn.fit(
            snn.set_delay_width(by_hand, width), (x, y), epochs=1, optimizer=SGD(0.5), **options
        )
    plain.assert_all_close([model.get_param("delay")], [by_hand.get_param("delay")])
    assert not {"narrowed_taps", "delay_width"} & model.attrs.keys()
    snn.save(by_hand, tmp_path)
    assert snn.load(tmp_path).attrs["delay_width"] == 0.75


@pytest.mark.parametrize(
    ("max_delay", "width", "message"),
    [
        (0, 2, "no learned delays"),
        (3, -1, "delay_width must be"),
        (3, (1, 2, 3), r"\(first, last\)"),
        (3, (2, 0), "each end"),
        (3, 1e6, "at most 1000 steps"),
    ],
)
def test_a_bad_width_is_refused(max_delay, width, message):
    model = chain(snn.SpikingLayer(3, max_delay=max_delay), snn.Readout())
    with pytest.raises(ValueError, match=message):
        snn.fit(model, (plain.spikes(4, 9, 3), [0, 1, 0, 1]), delay_width=width)


@pytest.mark.parametrize("kind", ["surrogate", "spike_time"])
@pytest.mark.parametrize("reset", ["subtract", "zero"])
def test_a_teachers_feedback_delays_are_recovered_without_drift(kind, reset):
    rng, dt, n = np.random.default_rng(0), 0.5, 10
    x = np.float32(rng.random((48, 200, 20)) < 0.01)
    truth = np.float32(np.round(rng.uniform(2, 8, (n, n)) / dt) * dt)
    neuron = snn.LIF(tau_syn=5, reset=reset, refractory=2, gradient=kind)
    layer = snn.SpikingLayer(n, 20, neuron=neuron, recurrent_delay=(0.5, 10), dt=dt)
    weights = {"W": rng.normal(0.06, 0.06, (n, 20)), "W_rec": rng.normal(0, 0.03, (n, n))}
    plain.with_values(layer, delay_rec=truth, **weights)
    spikes = layer.predict(x)
    snn.set_value(layer, "delay_rec", truth + rng.choice([-1, 1], (n, n)))
    snn.freeze(layer, set(layer.param_names) - {"delay_rec"})
    options = {"learn_rates": {"delay": 0.06}, "schedule": "cosine", "progress": False}
    with snn.use_backend("kernels"):
        snn.fit(layer, (x, spikes), loss="van_rossum", epochs=200, **options)
    error = layer.get_param("delay_rec") - truth
    assert np.median(np.abs(error)) <= 0.35 and abs(error.mean()) < 0.2


X, LABELS = plain.spikes(8, 20, 4), np.arange(8) % 2


@pytest.mark.parametrize(
    ("after", "message"),
    [
        (lambda: [snn.SpikingLayer(3), snn.Readout(2)], "its neurons do not have"),
        (lambda: [snn.DelayedSynapse(3, max_delay=2), snn.LIF(), snn.Readout(2)], "its neurons"),
        (lambda: [snn.Readout(2, reduce="max")], "highest value"),
        (lambda: [snn.LI(), snn.reduce_time("max"), Linear(2)], "highest value"),
        (lambda: [snn.reduce_time("mean"), Linear(2)], "counts spikes"),
        (lambda: [snn.with_time(Relu(3)), snn.Readout(2)], "not linear"),
        (lambda: [Dropout(0.2), snn.Readout(2)], "single steps"),
    ],
)
def test_what_spoils_spike_times_is_refused_in_training_on_every_route(after, message):
    model = chain(snn.SpikingLayer(5, neuron=timed()), *after()).initialize(X=X)
    assert model.predict(X).shape == (8, 2)
    routes = model.begin_update, snn.jit(model).begin_update, snn.Stream(model).begin_update
    for train in (*routes, lambda X: snn.fit(model, (X, LABELS)), lambda X: snn.to_jax(model)):
        with pytest.raises(ValueError, match=f"would spoil the spike-time.*{message}"):
            train(X)


@pytest.mark.parametrize("loss", [None, "rate", "peak"])
def test_a_loss_that_counts_timed_spikes_is_refused(loss):
    with pytest.raises(ValueError, match="no derivative by a spike's time"):
        snn.fit(snn.SpikingLayer(2, neuron=timed()), (X, LABELS), loss=loss)


def test_a_rate_penalty_or_a_queue_that_would_misread_its_input_is_refused():
    penalised = snn.add_rate_penalty(snn.SpikingLayer(3, neuron=timed()))
    with pytest.raises(ValueError, match="rate penalty could do nothing"):
        snn.fit(chain(penalised, snn.FirstSpikeReadout()), (X, LABELS))
    queued = snn.SpikingLayer(3, neuron=timed(), max_delay=2, queue=2)
    with pytest.raises(ValueError, match="would take the surrogate gradients"):
        snn.fit(chain(snn.SpikingLayer(3), queued, snn.FirstSpikeReadout()), (X, LABELS))


@pytest.mark.parametrize("is_initialised_apart", [False, True])
def test_a_synapse_takes_the_gradient_of_its_neighbours(is_initialised_apart):
    def gradients(**told):
        np.random.seed(0)
        first = snn.SpikingLayer(5, neuron=timed())
        synapse = snn.DelayedSynapse(3, 5, max_delay=3, queue=2, **told)
        model = chain(first, synapse, timed(), snn.FirstSpikeReadout(2, 3))
        for part in model.layers if is_initialised_apart else [model]:
            part.initialize(X=X if part in (first, model) else None)
        snn.set_value(synapse, "W", np.linspace(0.1, 0.6, 15).reshape(3, 5))
        snn.set_value(model.layers[-1], "W", 0.5)
        y, backprop = model.begin_update(X)
        backprop(np.ones_like(y))
        assert "b" not in synapse.param_names
        return plain.take_gradients(first)

    found = gradients()
    assert found[0].any()
    plain.assert_all_close(found, gradients(gradient="spike_time"))
