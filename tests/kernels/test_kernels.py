"""The kernels against `core`, which the other tests tie to plain loops and closed forms."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from snnlayers import core, kernels
from snnlayers.core.circuit import typed_parts
from snnlayers.core.ensemble import EnsembleState


@dataclass(frozen=True)
class Adaptive:
    """A second two-variable neuron, of which the kernels know nothing."""

    squash: object = jnp.tanh

    def coefficients(self, settings, dt):
        return {"beta": jnp.exp(-dt / settings["tau_mem"]), "jump": settings["threshold"] / 4}

    def init(self, coefficients, shape):
        return jnp.zeros(shape), jnp.zeros(shape)

    def step(self, coefficients, state, x):
        voltage, fatigue = state
        voltage = coefficients["beta"] * voltage + x - self.squash(fatigue) ** 2
        spikes = core.spike(voltage - 1, core.Arctan(4))
        return spikes, (voltage * (1 - spikes), 0.75 * fatigue + coefficients["jump"] * spikes)


LIF = core.LeakyIntegrateAndFire
NEURONS = {
    "none": (None, ()),
    "integrator": (core.LeakyIntegrator(), ("tau_mem", "tau_syn")),
    "lif": (LIF(), ("tau_mem", "threshold")),
    "zero-sigmoid": (LIF("zero", core.Sigmoid()), ("tau_mem", "tau_syn", "threshold")),
    "refractory": (LIF("subtract", core.Triangle(), True), ("tau_mem", "threshold", "refractory")),
    "timed": (core.TimedIntegrateAndFire(), ("tau_mem", "tau_syn", "threshold", "refractory")),
    "adaptive": (Adaptive(), ("tau_mem", "threshold")),
}
RANGES = {"tau_mem": (3, 20), "tau_syn": (1, 3), "threshold": (0.6, 1.4), "refractory": (0, 4)}
CASES = [
    *(("lif", parts) for parts in ("", "W", "W rec", "rec", "W axon", "W synapse rec")),
    *(("none", parts) for parts in ("W", "W synapse")),
    *((name, "W") for name in ("integrator", "zero-sigmoid", "refractory")),
    ("adaptive", "W synapse rec"),
    *(("lif", parts) for parts in ("W rec late", "rec late", "W axon rec late")),
    ("timed", "W synapse rec late"),
]


def make_case(neuron, parts, seed, batch, n_steps, n_in, n_out, density, max_delay):
    rng = np.random.default_rng(seed)
    dynamics, names = NEURONS[neuron]
    width = n_out if "W" in parts else n_in
    params = {name: rng.uniform(*RANGES[name], width) for name in names}
    if "W" in parts:
        params["W"] = rng.normal(0, (n_in * density) ** -0.5 / 2, (width, n_in))
        params["b"] = rng.normal(0, 0.1, width)
    if "rec" in parts:
        params["W_rec"] = rng.normal(0, width**-0.5 / 2, (width, width))
    if "synapse" in parts or "axon" in parts:
        params["delay"] = rng.uniform(0, max_delay, (width, n_in) if "synapse" in parts else n_in)
    if "late" in parts:
        shape = width if "axon" in parts else (width, width)
        params["delay_rec"] = rng.uniform(rng.choice([1, max(1, max_delay / 4)]), max_delay, shape)
    params = {name: np.float32(value) for name, value in params.items()}
    x = rng.integers(1, 3, (batch, n_steps, n_in)) * (rng.random((batch, n_steps, n_in)) < density)
    return (
        core.Circuit(dynamics, max_delay, max_delay_rec=max_delay, timed=neuron == "timed"),
        params,
        x.astype(np.uint8),
        rng,
    )


def on_kernels(circuit, params, state, x, lengths=None, backend="kernels"):
    parts = *typed_parts(circuit, params), EnsembleState(**state)
    y, after, _ = kernels.simulate(*parts, x, lengths, backend=backend)
    return y, after._asdict()


def results_and_gradients(simulate, circuit, params, state, x, lengths):
    @jax.jit
    def run(params, state, x):
        out, pull_back = jax.vjp(lambda *args: simulate(circuit, *args, lengths), params, state, x)
        wavy = jax.tree.map(lambda a: jnp.cos(jnp.arange(a.size) * 1.7).reshape(a.shape), out)
        return out, pull_back(wavy)

    return run(params, state, x)


def assert_trees_close(actual, expected):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for (path, left), right in zip(
        jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True
    ):
        tolerance = 1e-4 * max(1, np.abs(right).max(initial=0))
        np.testing.assert_allclose(left, right, atol=tolerance, err_msg=str(path))


@pytest.mark.parametrize(("neuron", "parts"), CASES)
@settings(max_examples=3)
@given(seed=st.integers(1, 2**32))
def test_outputs_states_and_gradients_match_core(neuron, parts, seed):
    pick = np.random.default_rng(seed).choice
    sizes = pick([1, 3, 16, 19]), pick([1, 9, 30]), pick([1, 7, 67]), pick([1, 13, 30, 70])
    circuit, params, x, rng = make_case(
        neuron, parts, seed, *sizes, density=pick([0.1, 0.9]), max_delay=pick([1, 6, 40])
    )
    x = x.astype(np.float32)
    lengths = rng.integers(0, x.shape[1] + 1, len(x)) if pick(2) else None
    state = core.init_state(circuit, params, x)
    if pick(2):
        _, state = jax.jit(core.simulate, static_argnums=0)(circuit, params, state, x[::-1])
    assert calls_kernels(circuit, params, x, "kernels")
    assert_trees_close(
        results_and_gradients(on_kernels, circuit, params, state, x, lengths),
        results_and_gradients(core.simulate, circuit, params, state, x, lengths),
    )


@pytest.mark.parametrize("parts", ["W rec", "W synapse", ""])
@pytest.mark.parametrize("density", [0.05, 0.8])
def test_byte_input_beyond_every_block_size_matches_core(parts, density):
    circuit, params, x, _ = make_case("integrator", parts, 0, 17, 141, 263, 37, density, 20)
    params = {name: value / 40 if name == "W_rec" else value for name, value in params.items()}

    def value_and_gradient(simulate):
        def loss(params):
            y, _ = simulate(circuit, params, core.init_state(circuit, params, x), x)
            return jnp.mean(y**2), y

        return jax.jit(jax.grad(loss, has_aux=True))(params)

    assert_trees_close(value_and_gradient(on_kernels), value_and_gradient(core.simulate))


def calls_kernels(circuit, params, x, backend="auto"):
    state = core.init_state(circuit, params, x)
    return "buffer_callback" in str(
        jax.make_jaxpr(lambda: on_kernels(circuit, params, state, x, None, backend))()
    )


def test_kernels_are_chosen_by_size_unless_a_backend_is_named():
    small = make_case("lif", "W", 0, 2, 5, 4, 4, 0.1, 0)[:3]
    large = make_case("lif", "W", 0, 32, 100, 64, 64, 0.1, 0)[:3]
    assert calls_kernels(*large) and not calls_kernels(*small)
    assert calls_kernels(*small, "kernels") and not calls_kernels(*large, "core")


def test_a_neuron_that_cannot_be_translated_runs_on_core():
    _, params, x, _ = make_case("adaptive", "W", 0, 32, 100, 64, 64, 0.1, 0)
    assert calls_kernels(core.Circuit(Adaptive()), params, x)
    assert not calls_kernels(core.Circuit(Adaptive(jax.scipy.special.erf)), params, x)


@pytest.mark.parametrize(
    ("parts", "sizes", "expected"),
    [
        ("W rec", (3, 3000, 10, 6), True),  # XLA's loop would take the time
        ("W synapse", (13, 3, 700, 24), True),  # and here, laying out the delays
        ("W synapse rec", (1, 1, 256, 256), False),  # a stream's step
    ],
)
def test_lopsided_cases_go_where_they_are_faster(parts, sizes, expected):
    assert calls_kernels(*make_case("lif", parts, 0, *sizes, 0.1, 9)[:3]) == expected
