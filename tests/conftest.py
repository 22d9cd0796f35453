import gc
import os
import sys
from importlib.metadata import version
from pathlib import Path

os.environ.setdefault("NUMBA_BOUNDSCHECK", "1")  # read when Numba is first imported

import jax
import pytest
from hypothesis import settings
from thinc.api import fix_random_seed

from snnlayers.bridge.routes import running
from snnlayers.kernels import use_backend

# These programs are tiny, so compiling them well would take longer than running them badly.
QUICK_XLA = "--xla_backend_optimization_level=0"
if version("jaxlib").startswith("0.10."):  # later versions stop on this flag
    QUICK_XLA += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", QUICK_XLA)
gc.set_threshold(50_000)  # tracing makes many objects, and little garbage
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_enable_compilation_cache", False)
os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # for the processes that tests start
jax.config.update("jax_num_cpu_devices", 4)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _seed():
    fix_random_seed(0)


@pytest.fixture(params=["core", "kernels"])
def backend(request):
    with use_backend(request.param):
        yield request.param


@pytest.fixture
def passes(monkeypatch):
    """The arguments of each compiled pass that ran to its end."""
    seen, run = [], running.run_passes

    def spy(program, placement, options, given, *others):
        result = run(program, placement, options, given, *others)
        seen.append(given)
        return result

    monkeypatch.setattr(running, "run_passes", spy)
    return seen


@pytest.fixture(scope="session")
def material():
    """The folder that holds data/ and reference/."""
    if not os.environ.get("SNNLAYERS_DATA"):
        pytest.skip("needs real data: set SNNLAYERS_DATA to the folder that holds data/")
    return Path(os.environ["SNNLAYERS_DATA"])


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close("all")
