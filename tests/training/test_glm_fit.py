"""The GLM as a neuroscientist uses it, against statsmodels and scikit-learn."""

import numpy as np
import plain
import pytest
import statsmodels.api as sm
from sklearn.linear_model import LogisticRegression
from thinc.api import Adam

import snnlayers as snn
from snnlayers import SpikeGLM, coupling_filters, evaluate, fit, get_value


def lagged(signals, lags):
    """(time, signals * lags), by plain shifts."""
    shifts = [np.pad(signals, ((lag, 0), (0, 0)))[: len(signals)] for lag in lags]
    return np.stack(shifts, axis=-1).reshape(len(signals), -1).astype(float)


def solved(data, **options):
    glm = SpikeGLM(**options)
    fit(glm, data, progress=False)
    return glm


def driven(family, n_steps=6000):
    """Two cells with a smooth stimulus and a step, from a plain loop."""
    rng, spikes = np.random.default_rng(0), np.zeros((n_steps, 2), np.uint8)
    smooth = np.convolve(rng.normal(size=n_steps), [0.5, 0.7, 0.5], "same")
    stimulus = np.stack([smooth, np.arange(n_steps) % 900 > 400], axis=1).astype("f")
    for t in range(2, n_steps):
        z = -1.5 + np.array([0.6 * smooth[t - 1], 0.5 * stimulus[t, 1] + 0.3 * spikes[t - 2, 0]])
        z -= 0.8 * spikes[t - 1]
        spikes[t] = rng.poisson(np.exp(z)) if family == "poisson" else z > rng.logistic(size=2)
    return stimulus, spikes


def test_one_long_recording_is_fitted_with_no_settings():
    teacher = plain.with_values(SpikeGLM(2, max_delay=8), b=-3.5)
    snn.set_value(teacher, "W", 2.0 * (np.arange(32) == 18).reshape(2, 2, 8))
    spikes = snn.sample_spikes(teacher, 100_000)
    glm = SpikeGLM(max_delay=8)
    history = fit(glm, (spikes, spikes), valid=(spikes, spikes), progress=False)
    assert coupling_filters(glm)[1, 0, 2] == pytest.approx(2, abs=0.15)
    assert history.loss == pytest.approx(history.valid_loss) == [-evaluate(glm, spikes[0])]


@pytest.mark.parametrize("family", ["bernoulli", "poisson"])
def test_filters_errors_and_likelihood_are_those_of_statsmodels(family):
    stimulus, spikes = driven(family)
    glm = solved((stimulus, spikes), max_delay=3, covariate_delay=[2, 0])
    errors = snn.standard_errors(glm, (stimulus, spikes))
    ours = get_value(glm, "b"), coupling_filters(glm), snn.covariate_filters(glm)
    columns = lagged(spikes, (1, 2, 3)), lagged(stimulus[:, :1], (0, 1, 2)), stimulus[:, 1:]
    X, total = sm.add_constant(np.hstack(columns)), 0
    kind = sm.families.Poisson() if family == "poisson" else sm.families.Binomial()
    for cell in range(2):
        theirs = sm.GLM(spikes[:, cell], X, kind).fit(tol=1e-12)
        weights, spread = (np.hstack([p[cell].ravel() for p in parts]) for parts in (ours, errors))
        assert (np.abs(weights[:11] - theirs.params) < 0.005 * theirs.bse).all()
        np.testing.assert_allclose(spread[:11], theirs.bse, rtol=1e-3)
        assert not weights[11:].any() and not spread[11:].any()
        predicted = glm.predict(np.hstack([spikes, stimulus]))[:, cell]
        np.testing.assert_allclose(predicted, theirs.fittedvalues, rtol=2e-3)
        total += theirs.llf
    assert evaluate(glm, (stimulus, spikes)) == pytest.approx(total / spikes.size, rel=1e-6)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:Inconsistent values")
@pytest.mark.parametrize(("ridge", "lasso"), [(30, 0), (0, 12), (10, 10)])
def test_penalties_are_those_of_scikit_learn(ridge, lasso):
    spikes = driven("bernoulli", 3000)[1]
    ours = coupling_filters(solved(spikes, max_delay=4, ridge=ridge, lasso=lasso))[1].ravel()
    strengths = {"C": 1 / (ridge + lasso), "l1_ratio": lasso / (ridge + lasso)}
    theirs = LogisticRegression(solver="saga", tol=1e-8, max_iter=5000, **strengths)
    expected = theirs.fit(lagged(spikes, range(1, 5)), spikes[:, 1]).coef_[0]
    np.testing.assert_allclose(ours, expected, atol=5e-4)
    assert ((ours == 0) == (expected == 0)).all() and (ours == 0).any() == bool(lasso)


def test_a_real_receptor_is_refractory_and_beats_a_constant_rate(material):
    times = np.loadtxt(material / "data/recordings/grasshopper_spike_times1.txt")
    train, test = np.split(snn.data.bin_events([times], time_unit="us"), [8000])
    glm, rate = solved((train, train)), train.mean()
    assert evaluate(glm, test) > np.log(np.where(test, rate, 1 - rate)).mean() + 0.02
    # It never fires within two steps of a spike, so those rows decide no other weight.
    own, X = coupling_filters(glm)[0, 0], lagged(train, range(1, 11))
    rows = ~X[:, :2].any(axis=1)
    assert (own[:2] < -10).all() and not train[~rows].any()
    theirs = sm.GLM(train[rows, 0], sm.add_constant(X[rows, 2:]), sm.families.Binomial()).fit()
    np.testing.assert_allclose(own[2:], theirs.params[1:], rtol=0.01)


@pytest.mark.parametrize("basis", [2, "delay"])
def test_the_layer_the_solver_and_the_stream_agree_on_trials_of_any_length(basis, tmp_path):
    stimulus, spikes = driven("poisson", 900)
    inputs, trials = (np.split(part, [1, 300]) for part in (np.hstack([spikes, stimulus]), spikes))
    options = {"max_delay": 4, "basis": basis, "covariate_basis": 3, "ridge": 1}
    snn.save(solved((inputs, trials), **options), tmp_path)
    glm = snn.load(tmp_path)
    rates, counts = np.concatenate(glm.predict(inputs)), np.concatenate(trials)
    expected = sm.families.Poisson().loglike(counts.astype(float), rates.astype(float))
    assert evaluate(glm, (inputs, trials)) == pytest.approx(expected / counts.size, rel=1e-5)
    stream = snn.Stream(glm)
    chunks = [stream(chunk[None])[0] for chunk in np.split(inputs[2], [2, 200])]
    np.testing.assert_allclose(np.concatenate(chunks), rates[300:], rtol=1e-5)


def test_adam_reaches_the_solvers_poisson_fit():
    data, glm = driven("poisson", 1500), SpikeGLM(max_delay=2, covariate_delay=1)
    history = fit(glm, data, optimizer=Adam(0.1), schedule="cosine", epochs=300, progress=False)
    best = evaluate(solved(data, max_delay=2, covariate_delay=1), data)
    assert history.loss_name == "poisson" and history.loss[-1] == pytest.approx(-best, rel=1e-4)


def test_samples_follow_the_covariates_and_fit_back():
    stimulus, spikes = driven("poisson")
    teacher = solved((stimulus, spikes), max_delay=2, covariate_delay=1)
    drawn = snn.sample_spikes(teacher, len(stimulus), 8, covariates=stimulus)
    student = solved((np.stack([stimulus] * 8), drawn), max_delay=2, covariate_delay=1)
    for read in (coupling_filters, snn.covariate_filters):
        np.testing.assert_allclose(read(student), read(teacher), atol=0.12)


def test_silent_and_repeated_cells_and_a_constant_covariate_do_no_harm():
    stimulus, spikes = driven("bernoulli", 2000)
    untidy = np.hstack([spikes, spikes[:, :1], 0 * spikes[:, :1]])
    covariates = np.hstack([1e4 * stimulus, np.full((2000, 1), 37)])
    clean = solved((stimulus, spikes), covariate_delay=0).predict(np.hstack([spikes, stimulus]))
    glm = solved((covariates, untidy), covariate_delay=0)
    chances = glm.predict(np.hstack([untidy, covariates]))
    np.testing.assert_allclose(chances[:, :2], clean, atol=1e-3)
    assert chances[:, 3].max() < 1e-4


def test_frozen_values_stay():
    spikes, glm = driven("bernoulli", 2000)[1], SpikeGLM(2, max_delay=2).initialize()
    fit(snn.freeze(glm, "W"), spikes, progress=False)
    rates = spikes.mean(axis=0)
    np.testing.assert_allclose(get_value(glm, "b"), np.log(rates / (1 - rates)), atol=1e-4)
    assert not get_value(glm, "W").any()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda u, s: solved((np.hstack([u, s]), s)), "is the spikes of cell 0"),
        (lambda u, s: solved((u[1:], s)), "trial 0 has 299 steps, and its targets have 300"),
        (lambda u, s: solved([s[:150], s[150:]]), "may be two trials, or inputs and spikes"),
        (lambda u, s: solved((u * np.nan, s)), "NaN"),
        (lambda u, s: solved(np.hstack([s, u])), "whole counts.*the pair"),
        (lambda u, s: solved(s, family="bernoulli"), 'family="poisson"'),
        (lambda u, s: solved((u, s), covariate_delay=[1, 2, 3]), "covariate_delay has 3 times"),
        (
            lambda u, s: evaluate(solved((u, s)), s),
            "2 cells and 2 covariates, and data has 2 and 0",
        ),
        (lambda u, s: fit(SpikeGLM(ridge=1), s, optimizer=Adam()), "with no optimizer"),
        (lambda u, s: snn.standard_errors(solved(s, lasso=1), s), "too small"),
        (lambda u, s: snn.sample_spikes(solved((u, s)), 5), "covariates must be"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake(*driven("poisson", 300))
