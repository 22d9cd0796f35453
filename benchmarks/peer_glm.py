"""scikit-learn's and NeMoS's side of glm_fit.py.

Each solver gets the design matrix for free, and the loosest tolerance at which its weights are
within 1% of the largest of ours. The fastest form counts.
"""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import nemos
import numpy as np
from scipy import signal, sparse
from sklearn.linear_model import LogisticRegression

TOLERANCES = 10.0 ** -np.arange(3, 11)


def design(spikes, basis):
    filters = np.pad(basis, ((1, 0), (0, 0))).T
    columns = [signal.lfilter(taps, 1, train) for train in spikes.T for taps in filters]
    return np.stack(columns, axis=1)


def with_sklearn(X, spikes, ridge, solver, n_threads, tolerance):
    def fit(train):
        model = LogisticRegression(C=1 / ridge, solver=solver, tol=tolerance, max_iter=5000)
        return model.fit(X, train).coef_[0]

    with ThreadPoolExecutor(n_threads) as pool:
        return np.array(list(pool.map(fit, spikes.T)))


def with_nemos(X, spikes, ridge, solver, tolerance):
    model = nemos.glm.PopulationGLM(
        "Bernoulli",
        regularizer="Ridge",
        regularizer_strength=float(ridge / len(X)),
        solver_name=solver,
        solver_kwargs={"tol": tolerance, "maxiter": 2000},
    )
    return np.asarray(model.fit(X, spikes).coef_).T


def timed(fit, tolerance):
    start = time.perf_counter()
    return fit(tolerance), time.perf_counter() - start


def fastest(forms, expected):
    """A form is given up once it is slower than the best, even without having converged."""
    best = np.inf, "none converged"
    for name, fit in forms.items():
        for tolerance in TOLERANCES.tolist():
            weights, seconds = timed(fit, tolerance)
            if np.abs(weights - expected).max() <= 0.01 * np.abs(expected).max():
                again = [timed(fit, tolerance)[1] for _ in range(5 if seconds < 2 else 0)]
                best = min(best, (float(np.median(again or [seconds])), name))
                break
            if seconds > 1.5 * best[0] + 0.1:
                break
    return best


def main(file):
    case = np.load(file)
    spikes, ridge = case["spikes"], float(case["ridge"])
    X, expected = design(spikes, case["basis"]), case["W"].reshape(spikes.shape[1], -1)
    forms = {
        f"{solver}, {layout}, {n} at once": partial(with_sklearn, matrix, spikes, ridge, solver, n)
        for layout, matrix in (("sparse", sparse.csr_array(X)), ("dense", X))
        for solver in ("newton-cholesky", "lbfgs")
        for n in ((2, 1) if spikes.shape[1] > 1 else (1,))
    }
    results = {"scikit-learn": fastest(forms, expected)}
    jax.config.update("jax_enable_x64", True)
    given = jax.device_put((X, spikes.astype(float)))
    results["NeMoS"] = fastest({"LBFGS": partial(with_nemos, *given, ridge, "LBFGS")}, expected)
    print(json.dumps(results))


if __name__ == "__main__":
    main(sys.argv[1])
