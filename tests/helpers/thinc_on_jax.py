"""A pytest plugin that points Thinc's own tests at JaxOps, with XLA used at every size."""

import thinc.api
import thinc.backends
from hypothesis import settings

from snnlayers import JaxOps
from snnlayers.bridge import ops

ops.LEAST_MULTIPLY_ADDS = ops.LEAST_ELEMENTS = 1
settings.register_profile("few", max_examples=5, derandomize=True, deadline=None, database=None)


def pytest_collection(session):
    settings.load_profile("few")
    thinc.api.NumpyOps = thinc.backends.NumpyOps = JaxOps  # for the tests that name their ops


def pytest_runtest_setup(item):
    thinc.api.set_current_ops(JaxOps())
