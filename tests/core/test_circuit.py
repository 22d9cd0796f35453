"""The keys of `core.simulate`, and the ranges of a user's neuron."""

import jax.numpy as jnp
import numpy as np
import plain
import pytest
from thinc.api import Adam

import snnlayers as snn
from snnlayers import core

X = jnp.zeros((1, 8, 2)).at[0, 1].set(1)
PARAMS = {"W": jnp.ones((3, 2)), "b": jnp.zeros(3), "tau_mem": 10.0, "threshold": 1.0}


class OfMyOwn:
    """It declares no settings."""

    def coefficients(self, settings, dt):
        return {"gain": settings["threshold"] / settings.get("tau_mem", 1.0)}

    def init(self, coefficients, shape):
        return (jnp.zeros(shape),)

    def step(self, coefficients, state, x):
        return coefficients["gain"] * x, state


def run(params, neuron, **settings):
    circuit = core.Circuit(neuron, max_delay=4, **settings)
    return core.simulate(circuit, params, core.init_state(circuit, params, X), X)


@pytest.mark.parametrize("neuron", [core.LeakyIntegrateAndFire(), OfMyOwn()])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"delays": jnp.ones((3, 2))}, "one of 'W', 'b', 'delay', .*'threshold'.*; got 'delays'"),
        ({"tau": 5.0}, "got 'tau'"),
        ({"delay_rec": jnp.ones(3)}, "'delay_rec', which needs 'W_rec'"),
        ({"b": None}, "'W', which needs 'b'"),
        ({"threshold": None}, "needs 'threshold'"),
    ],
)
def test_a_key_that_would_be_ignored_or_is_missing_is_refused(neuron, change, message):
    assert run(PARAMS, neuron)[0].any()
    with pytest.raises(ValueError, match=message):
        run({key: v for key, v in (PARAMS | change).items() if v is not None}, neuron)


def test_feedback_without_neurons_and_a_rise_without_a_fall_are_refused():
    with pytest.raises(ValueError, match="got 'W_rec'"):
        run({"W": PARAMS["W"], "b": PARAMS["b"], "W_rec": jnp.eye(3)}, None)
    with pytest.raises(ValueError, match="tau_rise needs tau_syn"):
        run(PARAMS | {"tau_rise": 1.0}, core.LeakyIntegrateAndFire())


def test_axon_delays_need_no_weights_and_traces_hold_the_voltage():
    params = {"delay": jnp.array([0.0, 3.0]), "tau_mem": 2.0}
    y, state = run(params, core.LeakyIntegrator(), traces=True)
    since = np.arange(8)[:, None] - np.array([[1, 4]])
    expected = np.where(since >= 0, np.exp(-since / 2), 0)
    plain.assert_all_close([y[0], state["traces"]["voltage"][0]], [expected, expected])


def weighing(settings, state, x):
    return x * (settings["taut"] + settings["threshold"]), state


def test_a_users_setting_has_the_range_that_is_declared_whatever_its_name():
    x = np.ones((1, 1, 1), np.float32)
    assert snn.Neuron(weighing, {"taut": -2, "threshold": -50}).predict(x) == -52
    ranges = {"taut": (-2.2, 5), "threshold": (1, 100)}
    layer = snn.Neuron(weighing, {"taut": -2, "threshold": 10}, ranges=ranges, learn=list(ranges))
    layer.initialize(X=x).begin_update(x)[1](x)
    layer.finish_update(Adam(0.5))
    assert layer.get_param("taut") == np.float32(-2.2)
    assert layer.get_param("threshold") == pytest.approx(10 * np.exp(-0.5), rel=1e-4)


@pytest.mark.parametrize(
    ("ranges", "message"),
    [
        ({"taut": (1, 2)}, "taut must be from 1 to 2; got 3"),
        ({"taut": (-np.inf, 0)}, "taut must be from -inf to 0; got 3"),
        ({"tau": (1, 5)}, "each name in ranges must be one of 'taut'"),
        ({"taut": (5, 1)}, "with low < high"),
        ({"taut": 5}, r"must be \(low, high\)"),
    ],
)
def test_a_bad_range_or_a_value_outside_it_is_refused(ranges, message):
    with pytest.raises(ValueError, match=message):
        snn.Neuron(weighing, {"taut": 3}, ranges=ranges)
