"""The kernels under bad values and odd conditions. Numba's bounds checks are on."""

import os
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import plain
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from snnlayers import SpikingLayer, use_backend

WILD = [np.nan, np.inf, -np.inf, 1e30, -1e30, -3.0, 1e-40]


@pytest.fixture(scope="module")
def layer():
    return SpikingLayer(7, 9, max_delay=5, recurrent_delay=(1, 4)).initialize()


def on_kernels(layer, X):
    with use_backend("kernels"):
        Y, backprop = layer.begin_update(X)
        return Y, backprop(Y)


@settings(max_examples=40)
@given(
    lengths=st.lists(st.integers(0, 16), min_size=9, max_size=9),
    kind=st.sampled_from([np.uint8, np.float64]),
    name=st.sampled_from(["x", "W", "b", "delay", "W_rec", "delay_rec"]),
    wild=st.sampled_from(WILD),
)
def test_no_value_takes_a_kernel_out_of_bounds(layer, lengths, kind, name, wild):
    assert numba.config.BOUNDSCHECK
    spoilt, X = layer.copy(), [plain.spikes(n, 9).astype(kind) for n in (*lengths, 16)]
    if name != "x":
        spoilt.get_param(name).flat[::3] = wild
    elif kind is np.float64:
        X[-1][::5] = wild
    with np.errstate(all="ignore"):
        Y, dX = on_kernels(spoilt, X)
    assert [len(y) for y in Y] == [len(dx) for dx in dX] == [*lengths, 16]
    assert np.isin(np.nan_to_num(np.concatenate(Y)), (0, 1)).all()
    if np.isnan(wild) and (name != "x" or kind is np.float64):
        assert np.isnan(Y[-1]).any()


@pytest.mark.parametrize(("name", "shape"), [("W", (7, 4)), ("b", 3), ("W_rec", (7, 2))])
def test_a_parameter_of_the_wrong_shape_never_reaches_a_kernel(layer, name, shape):
    spoilt = layer.copy()
    spoilt.set_param(name, np.ones(shape, np.float32))
    with pytest.raises(ValueError, match=f"{name} must have shape|delay must have shape"):
        on_kernels(spoilt, plain.spikes(2, 16, 9))


def test_threads_get_the_results_of_one(layer):
    batches = [list(plain.spikes(10, 16, 9)) for _ in range(24)]
    expected = [on_kernels(layer.copy(), X) for X in batches]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda X: on_kernels(layer.copy(), X), batches))
    np.testing.assert_array_equal(
        np.concatenate(sum(results, ()), -1), np.concatenate(sum(expected, ()), -1)
    )


def test_a_worker_with_one_core_and_nowhere_to_write(tmp_path):
    """Permissions do not stop root, so the folders refuse in another way."""
    (tmp_path / "job.py").write_text(
        """
import multiprocessing, numpy as np, numba.core.caching, snnlayers as snn

def refuse(self):
    raise PermissionError

def predict(layer, backend):
    numba.core.caching._CacheLocator.ensure_cache_path = refuse
    with snn.use_backend(backend):
        return layer.predict(np.full((20, 9, 3), 0.6))

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(predict, (snn.LIF(), "kernels")).sum())
"""
    )
    env = os.environ | {"NUMBA_NUM_THREADS": "1"}
    run = "import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')"
    assert float(plain.run_python(run, tmp_path / "job.py", env=env).stdout) == 60 * sum(
        plain.lif([0.6] * 9)
    )


def test_a_damaged_kernel_cache_is_written_anew(tmp_path):
    (tmp_path / "job.py").write_text(
        """
from snnlayers.kernels.support.compiling import kernel, writes
import numpy as np

@kernel((writes(1),))
def double(x):
    x[0] *= 2

double(x := np.float32([21]))
print(x[0], sum(double.stats.cache_hits.values()))
"""
    )
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    run = "import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')"
    plain.run_python(run, tmp_path / "job.py", env=env)
    for suffix in ("nbc", "nbi"):
        [file] = tmp_path.rglob(f"*double*.{suffix}")
        file.write_bytes(file.read_bytes()[:-40])
        assert plain.run_python(run, tmp_path / "job.py", env=env).stdout == "42.0 0\n"
    assert plain.run_python(run, tmp_path / "job.py", env=env).stdout == "42.0 1\n"
