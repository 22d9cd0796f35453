"""Any pure JAX function as a Thinc layer."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from thinc.api import Model, registry

from ..arrays import as_numbers
from ..bridge.batches.padding import Buckets
from ..bridge.batches.sequences import unpack
from ..bridge.lowering.lower import Lowering, lower, lowers
from ..bridge.routes.running import PLAIN, run
from ..programs.function import FunctionProgram
from ..programs.layer import ModelProgram


@registry.layers("snnlayers.JaxWrapper.v1")
def JaxWrapper(fn: Callable[..., Any], params: Mapping[str, Any] | None = None) -> Model:
    """Run `fn(params, X)` as a layer that trains `params`, a flat dict of arrays.

    Floats reach `fn` as float32. Bools and integers keep their kind and get a zero gradient.

    >>> layer = JaxWrapper(lambda p, X: jnp.tanh(X @ p["W"]), {"W": np.eye(3)})
    """
    if not callable(fn):
        raise TypeError(f"fn must be a function of (params, X); got {fn!r}")
    arrays: dict[str, Any] = {
        name: as_numbers(value, f"params[{name!r}]").astype(np.float32, order="C")
        for name, value in (params or {}).items()
    }
    scalars = [name for name, array in arrays.items() if array.ndim == 0]
    return Model(
        "jax_wrapper",
        forward,
        params={name: array.reshape(array.shape or 1) for name, array in arrays.items()},
        attrs={"function": FunctionProgram(function=fn, scalars=tuple(scalars))},
    )


def forward(model: Model, X: Any, is_train: bool) -> tuple[Any, Callable]:
    return run(lower(model, forward), unpack(as_numbers(X)), is_train, PLAIN, Buckets(), None)


@lowers(forward)
def _lower(layer: Model, lowering: Lowering) -> ModelProgram:
    return lowering.leaf(layer, layer.attrs["function"])
