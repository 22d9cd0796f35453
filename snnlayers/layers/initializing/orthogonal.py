from collections.abc import Callable
from functools import partial

import numpy as np
from thinc.api import Ops, registry

from ...arrays import Host


def orthogonal_init(ops: Ops, shape: tuple[int, int], *, gain: float = 1.0) -> Host:
    """A random matrix whose rows, or else columns, are orthogonal and of length `gain`."""
    basis, triangle = np.linalg.qr(np.random.standard_normal((max(shape), min(shape))))
    basis *= gain * np.sign(np.diag(triangle))  # else some directions would be likelier
    return np.ascontiguousarray(basis if basis.shape == tuple(shape) else basis.T, np.float32)


@registry.initializers("snnlayers.orthogonal_init.v1")
def configure_orthogonal_init(gain: float = 1.0) -> Callable[..., Host]:
    return partial(orthogonal_init, gain=gain)
