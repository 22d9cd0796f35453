import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import plain
import pytest
import thinc
from thinc.api import Gelu, NumpyOps, Relu, Softmax, chain, get_current_ops, use_ops

from snnlayers import JaxOps
from snnlayers.timing.compilations import COUNT

EXCEPTIONS = {
    "test_get_ops": "asks that the name NumpyOps means that class, and here it means JaxOps",
    "test_mnist.py": "downloads its data",
    "test_basic_tagger.py": "downloads its data",
}


def test_thincs_own_tests_of_ops_and_layers_pass(tmp_path):
    folder = Path(thinc.__file__).parent / "tests"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "thinc_on_jax", "-p", "no:cacheprovider"]
    command += [folder / "backends/test_ops.py", folder / "layers"]
    command += ["-c", os.devnull, "--rootdir", tmp_path]  # without our own settings
    command += ["-k", " and ".join(f"not {name}" for name in EXCEPTIONS)]
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1] / "helpers")}
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env=env)
    assert result.returncode == 0, result.stdout[-6000:]
    assert int(re.search(r"(\d+) passed", result.stdout)[1]) > 1000


@pytest.mark.parametrize("trans1", [False, True])
@pytest.mark.parametrize("trans2", [False, True])
def test_large_products_run_in_xla_and_many_sizes_compile_little(trans1, trans2, monkeypatch):
    monkeypatch.setattr("snnlayers.bridge.ops._EXACT_SHAPES", 0)
    monkeypatch.setattr("snnlayers.bridge.ops.LEAST_MULTIPLY_ADDS", 1)
    start = COUNT.compilations
    for n_rows in range(129, 145):
        x = plain.noise(n_rows, 131)
        inner = x.shape[not trans1]
        y = plain.noise(127, inner) if trans2 else plain.noise(inner, 127)
        product = JaxOps().gemm(x, y, trans1=trans1, trans2=trans2)
        assert type(product) is np.ndarray and product.flags.writeable
        np.testing.assert_allclose(
            product, (x.T if trans1 else x) @ (y.T if trans2 else y), atol=1e-3
        )
    assert 1 <= COUNT.compilations - start <= (16 if trans1 and trans2 else 1)


@pytest.mark.parametrize(
    "name", ["gelu", "gelu_approx", "swish", "mish", "dish", "sigmoid", "softmax"]
)
def test_large_activations_match_numpy_ops(name):
    x = 4 * plain.noise(150, 150)
    results = [getattr(ops, name)(x) for ops in (JaxOps(), NumpyOps())]
    np.testing.assert_allclose(*results, atol=1e-5)
    if name not in ("sigmoid", "softmax"):
        inputs = (x[::-1].copy(), x, results[1])[: 3 if name == "swish" else 2]
        slopes = [getattr(ops, f"backprop_{name}")(*inputs) for ops in (JaxOps(), NumpyOps())]
        np.testing.assert_allclose(*slopes, atol=1e-4)


def test_tracers_give_tracers():
    x = plain.noise(4, 3)
    with use_ops("jax"):
        assert isinstance(get_current_ops(), JaxOps)
        model = chain(Relu(5), Gelu(4), Softmax(2)).initialize(X=x, Y=x[:, :2])
    with jax.numpy_rank_promotion("allow"):
        np.testing.assert_allclose(jax.jit(model.predict)(x), model.predict(x), atol=1e-6)
