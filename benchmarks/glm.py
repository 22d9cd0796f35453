"""The GLM's log-likelihood with its gradient, beside PyTensor, in ms.

Given a peer's name, it runs that side and prints JSON.
"""

import json
import sys

import numpy as np
from environments import run_script
from workloads import median_ms

SIZES = [(4, 6, 300), (20, 20, 1000), (10, 50, 2000)]  # trials, cells, steps


def problem(n, cells, steps):
    rng = np.random.default_rng(0)
    shapes = (n, cells), (n, cells, cells), (n, cells, cells)
    params = [rng.normal(0, 0.3, shape).astype(np.float32) for shape in shapes]
    shapes = (n, cells, cells, steps), (n, cells, 1, steps), (n, cells, steps)
    return params, [(rng.random(shape) < 0.1).astype(np.float32) for shape in shapes]


def ours(data):
    import jax

    from snnlayers.core import bernoulli_log_likelihood, coupled_logits

    @jax.jit
    @jax.value_and_grad
    def both(params, U, R, Y):
        return bernoulli_log_likelihood(coupled_logits(*params, U, R), Y)

    data = jax.device_put(data)
    return lambda *params: [np.asarray(x) for x in jax.tree.leaves(both(params, *data))]


def on_pytensor(data, mode):
    import pytensor
    import pytensor.tensor as pt

    U, R, Y = (pytensor.shared(array, shape=array.shape) for array in data)
    theta, beta, xi = params = pt.fmatrix(), pt.ftensor3(), pt.ftensor3()
    z = theta[..., None] + (beta[..., None] * U).sum(axis=1) + (xi[..., None] * R).sum(axis=1)
    value = (Y * z - pt.softplus(z)).sum()
    return pytensor.function(params, [value, *pytensor.grad(value, params)], mode=mode)


def measure(side, size):
    params, data = problem(*size)
    both = ours(data) if side == "ours" else on_pytensor(data, side)
    checks = [float(np.abs(result).sum()) for result in both(*params)]
    return {"ms": median_ms(lambda: both(*params)), "checks": checks}


def main():
    sides = {"ours": None, "CVM": "pytensor", "NUMBA": "pytensor"}
    results = [run_script(environment, "glm.py", side) for side, environment in sides.items()]
    print("| Trials, cells, steps | Ours | PyTensor, C | PyTensor, Numba | Ratio |")
    print("|---" * 5 + "|")
    for size, (own, *peers) in zip(SIZES, zip(*results, strict=True), strict=True):
        for peer in peers:
            np.testing.assert_allclose(own["checks"], peer["checks"], rtol=1e-3)
        times = " | ".join(f"{side['ms']:.3g}" for side in (own, *peers))
        ratio = min(peer["ms"] for peer in peers) / own["ms"]
        print(f"| {', '.join(map(str, size))} | {times} | {ratio:.1f}x |")


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps([measure(sys.argv[1], size) for size in SIZES]))
    else:
        main()
