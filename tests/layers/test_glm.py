import blackjax
import jax
import numpy as np
import plain
import pytest
from sklearn.linear_model import LogisticRegression
from thinc.api import Adam

import snnlayers as snn
from snnlayers import SpikeGLM, bernoulli_log_likelihood, core, coupling_filters, evaluate, fit


def planted():
    filters = np.zeros((3, 3, 4))
    filters[1, 0, 1], filters[2, 1, 3], filters[0, 0, 0] = 2, -1.5, -1
    return plain.with_values(SpikeGLM(3, max_delay=4), W=filters, b=[-1, -1.5, -0.5]), filters


def fitted(glm, spikes, epochs, by_steps):
    options = {"optimizer": Adam(0.1), "schedule": "cosine", "epochs": epochs} if by_steps else {}
    fit(glm, (spikes, spikes), progress=False, **options)
    return glm


@pytest.fixture(params=[False, True], ids=["solver", "Adam"])
def by_steps(request):
    return request.param


@pytest.mark.filterwarnings("ignore:'C' was deprecated")  # older versions know no other way
def test_the_fit_is_scikit_learns_logistic_regression(by_steps):
    spikes = snn.sample_spikes(planted()[0], 200, 12)
    train, test = spikes[:8], spikes[8:]
    glm = fitted(SpikeGLM(max_delay=4), train, 300, by_steps)

    def design(s):
        lagged = [np.pad(s, ((0, 0), (lag, 0), (0, 0)))[:, :200] for lag in range(1, 5)]
        return np.stack(lagged, axis=-1).reshape(-1, 12)

    held_out = []
    for cell in range(3):
        theirs = LogisticRegression(C=np.inf, tol=1e-9).fit(design(train), train[..., cell].ravel())
        np.testing.assert_allclose(coupling_filters(glm)[cell].ravel(), theirs.coef_[0], atol=2e-3)
        assert snn.get_value(glm, "b")[cell] == pytest.approx(theirs.intercept_[0], abs=2e-3)
        held_out.append(
            theirs.predict_log_proba(design(test))[np.arange(800), test[..., cell].ravel()]
        )
    assert evaluate(glm, (test, test)) == pytest.approx(np.mean(held_out), abs=1e-4)


@pytest.mark.parametrize("basis", ["lags", 4, np.eye(4)[::-1]], ids=["lags", "cosines", "own"])
def test_planted_couplings_are_recovered_and_saved(basis, tmp_path, by_steps):
    teacher, filters = planted()
    glm = fitted(
        SpikeGLM(max_delay=4, basis=basis), snn.sample_spikes(teacher, 500, 64), 200, by_steps
    )
    snn.save(glm, tmp_path)
    np.testing.assert_allclose(coupling_filters(snn.load(tmp_path)), filters, atol=0.15)


def test_a_coupling_through_one_delay_is_recovered(by_steps):
    teacher, filters = planted()
    glm = fitted(
        SpikeGLM(max_delay=4, basis="delay"), snn.sample_spikes(teacher, 500, 32), 300, by_steps
    )
    np.testing.assert_allclose(coupling_filters(glm)[1, 0], filters[1, 0], atol=0.2)


def test_the_likelihood_is_finite_and_has_the_logistic_derivatives():
    z, y = np.float32([-1e30, -50, 0, 2, 50, 1e30]), np.float32([0, 1, 1, 0, 1, 1])
    assert bernoulli_log_likelihood(z, y) == pytest.approx(-50 - np.log(2) - np.log1p(np.e**2))
    p = (1 + np.tanh(z.astype(float) / 2)) / 2
    np.testing.assert_allclose(jax.grad(bernoulli_log_likelihood)(z, y), y - p, atol=1e-6)
    np.testing.assert_allclose(
        jax.hessian(bernoulli_log_likelihood)(z, y), -np.diag(p * (1 - p)), atol=1e-6
    )


def test_coupled_logits_match_the_broadcast_form_without_its_temporary():
    params = plain.noise(2, 3), plain.noise(2, 40, 3), plain.noise(2, 5, 3)
    U, R = plain.spikes(2, 40, 3, 50), plain.spikes(2, 5, 1, 50)
    theta, beta, xi = (p[..., None] for p in params)
    expected = theta + (beta * U).sum(axis=1) + (xi * R).sum(axis=1)
    np.testing.assert_allclose(core.coupled_logits(*params, U, R), expected, atol=1e-4)
    gradient = jax.jit(jax.grad(lambda p, U: (core.coupled_logits(*p, U, R) ** 2).sum()))
    assert gradient.lower(params, U).compile().memory_analysis().temp_size_in_bytes < U.nbytes / 4
    np.testing.assert_allclose(
        gradient(params, U)[1], (2 * expected[:, None] * U).sum(-1), atol=1e-3
    )


def test_nuts_samples_around_the_truth():
    truth = np.float32([[-1]]), np.float32([[[1.5]]]), np.float32([[[-1]]])
    U, R = plain.spikes(2, 1, 1, 1, 4000, rate=0.4)
    Y = truth[0] + 1.5 * U[0] - R[0] > np.random.logistic(size=4000)
    nuts = blackjax.nuts(
        lambda p: bernoulli_log_likelihood(core.coupled_logits(*p, U, R), Y), 0.03, np.ones(3)
    )

    def step(state, key):
        state, _ = nuts.step(key, state)
        return state, state.position

    start = nuts.init(jax.tree.map(np.zeros_like, truth))
    _, draws = jax.lax.scan(step, start, jax.random.split(jax.random.key(0), 200))
    for chain, value in zip(draws, truth, strict=True):
        assert 0.02 < chain[50:].std() < 0.15 and abs(chain[50:].mean() - value.item()) < 0.25
