import os

import jax
import jax.numpy as jnp
import numpy as np
import plain
import pytest

from snnlayers import core
from snnlayers.core.signals.slopes import slope_taps
from snnlayers.core.synapses.delivery import deliver, shift

SURROGATES = [core.SuperSpike, core.Arctan, core.Sigmoid, core.Triangle]


def run(circuit, params, x, lengths=None):
    return core.simulate(circuit, params, core.init_state(circuit, params, x), x, lengths)[0]


@pytest.mark.parametrize(
    ("surrogate", "expected"),
    [*zip(SURROGATES, [1 / 1.5**2, 1 / 1.25, 1 - np.tanh(0.25) ** 2, 0.5], strict=True)],
)
def test_surrogate_slopes(surrogate, expected):
    slope = jax.grad(lambda u: core.spike(u, surrogate(5)))
    assert [slope(0.0), slope(0.1), slope(-0.1)] == pytest.approx([1, expected, expected])


@pytest.mark.parametrize("surrogate", SURROGATES)
def test_surrogates_stay_finite_far_from_threshold(surrogate):
    slope = jax.grad(lambda u: core.spike(u, surrogate(25)))
    excess = jnp.array([0, 4, -4, 1e4, -1e4], jnp.float32)
    assert jnp.isfinite(jax.vmap(slope)(excess)).all()
    assert jnp.isfinite(jax.vmap(jax.grad(slope))(excess)).all()


@pytest.mark.parametrize("reset", ["subtract", "zero"])
@pytest.mark.parametrize("detach", [False, True])
def test_lif_gradient_matches_backpropagation_by_hand(reset, detach):
    x, dy, beta = plain.noise(30) * 0.5 + 0.3, plain.noise(30), np.exp(-0.1)
    voltage, charged = 0.0, []
    for drive in x:
        charged.append(voltage := beta * voltage + drive)
        if voltage >= 1:
            voltage = voltage - 1 if reset == "subtract" else 0.0
    expected, later = np.zeros(30), 0.0
    for t in reversed(range(30)):
        lost = 0 if detach else 1 if reset == "subtract" else charged[t]
        kept = 1 if reset == "subtract" else charged[t] < 1
        expected[t] = (dy[t] - later * lost) / (1 + 10 * abs(charged[t] - 1)) ** 2 + later * kept
        later = beta * expected[t]

    circuit = core.Circuit(core.LeakyIntegrateAndFire(reset, detach_reset=detach))
    params = {"tau_mem": 10.0, "threshold": 1.0}
    gradient = jax.grad(lambda x: run(circuit, params, x[None, :, None]).ravel() @ dy)(x)
    np.testing.assert_allclose(gradient, expected, atol=1e-5)


def test_an_integrators_second_derivative_matches_the_closed_form():
    x = jnp.zeros((1, 6, 1)).at[0, 0].set(1)
    circuit = core.Circuit(core.LeakyIntegrator())
    curvature = jax.hessian(lambda tau: run(circuit, {"tau_mem": tau}, x)[0, 5, 0])(4.0)
    assert curvature == pytest.approx(np.exp(-5 / 4) * (25 / 4**4 - 10 / 4**3), rel=1e-4)


@pytest.mark.parametrize("max_steps", [5, 22], ids=["convolved", "gathered"])
def test_delivery_and_its_delay_gradient_match_plain_loops(max_steps):
    x, weight, dy = plain.noise(2, 30, 3), plain.noise(4, 3), plain.noise(2, 30, 4)
    delay = np.random.uniform(0, max_steps, (4, 3)).astype(np.float32)
    steps = np.rint(delay).astype(int)
    y, pull_back = jax.vjp(lambda d: deliver(max_steps, 0, x, weight, d, slope_taps(), None), delay)
    plain.assert_all_close(
        [y, *pull_back(dy)],
        [plain.delayed(x, weight, steps), plain.delay_gradient(x, weight, steps, dy)],
    )


def test_an_axons_delay_gradient_is_the_sum_over_its_synapses():
    x, weight, dy = plain.noise(2, 20, 3), plain.noise(4, 3), plain.noise(2, 20, 4)
    delay, steps = np.float32([0.2, 2.5, 6]), np.tile([0, 2, 6], (4, 1))
    y, pull_back = jax.vjp(
        lambda d: shift(6, 0, jnp.asarray(x), d, slope_taps(), None) @ weight.T, delay
    )
    plain.assert_all_close(
        [y, *pull_back(dy)],
        [plain.delayed(x, weight, steps), plain.delay_gradient(x, weight, steps, dy).sum(axis=0)],
    )


def network(max_delay):
    params = {"W": plain.noise(2, 3), "b": plain.noise(2) / 5, "W_rec": plain.noise(2, 2) / 3}
    params |= {"delay": np.random.uniform(0, max_delay, (2, 3)).astype(np.float32)}
    params |= {"tau_mem": np.float32([5, 9]), "threshold": np.float32([1, 0.8])}
    return core.Circuit(core.LeakyIntegrateAndFire(), max_delay), jax.tree.map(jnp.asarray, params)


@pytest.mark.parametrize("max_delay", [4, 18])
def test_forward_and_reverse_mode_agree_to_second_order(max_delay):
    (circuit, params), x = network(max_delay), plain.spikes(2, 30, 3, rate=0.4)

    def loss(params):
        return (run(circuit, params, x, jnp.array([30, 21])).mean(axis=1) ** 2).sum()

    for forward, reverse in [
        (jax.jacfwd(loss), jax.jacrev(loss)),
        (jax.jacfwd(jax.grad(loss)), jax.jacrev(jax.grad(loss))),
    ]:
        expected = jax.tree.leaves(jax.jit(reverse)(params))
        assert all(np.abs(leaf).max() > 0 for leaf in expected)
        plain.assert_all_close(jax.tree.leaves(jax.jit(forward)(params)), expected, 1e-3)


def test_vmap_runs_an_ensemble():
    (circuit, first), (_, second), x = network(4), network(4), plain.spikes(2, 30, 3, rate=0.4)
    both = jax.tree.map(lambda *leaves: jnp.stack(leaves), first, second)
    together = jax.vmap(lambda params: run(circuit, params, x))(both)
    np.testing.assert_array_equal(together, [run(circuit, first, x), run(circuit, second, x)])


@pytest.mark.parametrize("sizes", [[1] * 30, [4, 26]])
def test_state_carries_spikes_that_are_under_way(sizes):
    (circuit, params), x = network(9), plain.spikes(2, 30, 3, rate=0.4)
    params["delay"] = params["delay"].at[0].set(9)
    simulate = jax.jit(core.simulate, static_argnums=0)
    state, parts = core.init_state(circuit, params, x), []
    for chunk in np.split(x, np.cumsum(sizes)[:-1], axis=1):
        y, state = simulate(circuit, params, state, chunk)
        parts.append(y)
    whole = run(circuit, params, x)
    assert whole.any()
    np.testing.assert_array_equal(np.concatenate(parts, axis=1), whole)


def test_a_delays_gradient_on_a_large_batch_does_not_crash_xla():
    """With its optimiser on, XLA has read out of bounds here on a CPU with AVX-512."""
    code = """
import jax, numpy as np, snnlayers as snn
X = np.random.random((256, 10, 101)) < 0.5
params, apply = snn.to_jax(snn.SpikingLayer(101, max_delay=9).initialize(X=X[:1]))
gradient = jax.jit(jax.grad(lambda params, X: jax.numpy.log(1 + apply(params, X) ** 2).mean()))
print(all(gradient(params, X)["0.SpikingLayer"]["delay"].any() for _ in range(50)))
"""
    assert plain.run_python(code, env=os.environ | {"XLA_FLAGS": ""}).stdout == "True\n"
