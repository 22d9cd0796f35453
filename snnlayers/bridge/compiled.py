"""A pure function's compiled forward and backward passes, with NumPy on the outside."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import jax
import numpy as np

from ..kernels.choice import BACKEND
from .host import Host, to_host

Arrays: TypeAlias = dict[str, Host]
Backward: TypeAlias = Callable[[Host], tuple[Arrays, Host | None]]


@jax.tree_util.register_dataclass
@dataclass
class _Pullback:
    """JAX's pullback, with None wherever it kept the input, which XLA would have to copy."""

    residuals: list[Any]
    structure: Any = field(metadata={"static": True})


class Compiled:
    """Wraps `function(params, x, rest) -> (y, extras)`, differentiable in `params` and `x`."""

    def __init__(self, function: Callable[[Any, Any, Any], tuple[Any, Any]]) -> None:
        # The backend is read while tracing, and is an argument only to key JAX's cache.
        def predict(backend: str, params: Any, x: Any, rest: Any) -> Any:
            return function(params, x, rest)

        def forward(backend: str, needs_dx: bool, params: Any, x: Any, rest: Any) -> Any:
            def run(params: Any, free_x: Any) -> Any:
                return function(params, free_x if needs_dx else x, rest)

            y, pull_back, extras = jax.vjp(run, params, x if needs_dx else None, has_aux=True)
            kept, structure = jax.tree.flatten(pull_back)
            return y, extras, _Pullback([None if leaf is x else leaf for leaf in kept], structure)

        def backward(pullback: _Pullback, x: Any, dy: Any) -> Any:
            kept = [x if leaf is None else leaf for leaf in pullback.residuals]
            return jax.tree.unflatten(pullback.structure, kept)(dy)

        self._predict = jax.jit(predict, static_argnums=0)
        self._forward = jax.jit(forward, static_argnums=(0, 1))
        self._backward = jax.jit(backward)

    def __call__(
        self, params: Arrays, x: Host, rest: Any, *, is_train: bool, needs_dx: bool
    ) -> tuple[Host, Any, Backward]:
        """Every pass is waited for, since JAX may be reading the caller's own buffers."""
        pullback = None
        if is_train:
            y, extras, pullback = self._forward(BACKEND.get(), needs_dx, params, x, rest)
        else:
            y, extras = self._predict(BACKEND.get(), params, x, rest)
        dtype = y.dtype

        def backward(dy: Host) -> tuple[Arrays, Host | None]:
            kept = pullback or self._forward(BACKEND.get(), needs_dx, params, x, rest)[2]
            d_params, dx = self._backward(kept, x, np.asarray(dy, dtype))
            gradients = {name: np.asarray(value) for name, value in d_params.items()}
            return gradients, to_host(dx) if needs_dx else None

        return to_host(y), extras, backward


def check_gradient(layer_name: str, dy: Host, shape: tuple[int, ...]) -> Host:
    if dy.shape != shape:
        raise ValueError(
            f"{layer_name}: the gradient must have the output's shape {shape}; got {dy.shape}"
        )
    return dy
