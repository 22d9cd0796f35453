"""A pure function's compiled forward and backward passes, with NumPy on the outside."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, TypeAlias

import jax
import numpy as np

from ..kernels.choice import BACKEND
from .host import Host, to_host

Arrays: TypeAlias = dict[str, Host]
Backward: TypeAlias = Callable[[Host], tuple[Any, Host | None]]

MOST_COMPILED = 160
"""How many pairs of a layer and an input shape keep their code, at about 6 MB and 100 maps each."""

WATCHER: ContextVar[Callable[[Any, tuple], None] | None] = ContextVar(
    "snnlayers_watcher", default=None
)
"""Told of each compiled pass and its arguments."""


@jax.tree_util.register_dataclass
@dataclass
class _Pullback:
    """JAX's pullback, with None wherever it kept the input, which XLA would have to copy."""

    residuals: list[Any]
    structure: Any = field(metadata={"static": True})


class Transfer:
    """How a batch gets to the device and back."""

    def send(self, array: Host) -> Any:
        return array

    def fetch(self, array: jax.Array) -> Host:
        return to_host(array)


_PLAIN = Transfer()


class Compiled:
    """Wraps `function(params, x, rest) -> (y, extras)`, differentiable in `params` and `x`.

    `linearize(params, x, rest, needs_dx) -> (y, pull_back, extras)` replaces JAX's own derivative.
    """

    def __init__(
        self,
        function: Callable[..., tuple[Any, Any]],
        linearize: Callable[..., tuple] | None = None,
    ) -> None:
        self.function, self.linearize = function, linearize or self._differentiate

    def _differentiate(self, params: Any, x: Any, rest: Any, needs_dx: bool) -> tuple:
        return vjp(lambda params, x: self.function(params, x, rest), params, x, needs_dx)

    def __call__(
        self,
        params: Any,
        x: Any,
        rest: Any,
        *,
        is_train: bool,
        needs_dx: bool,
        transfer: Transfer = _PLAIN,
    ) -> tuple[Host, Any, Backward]:
        """Every pass is waited for, since JAX may be reading the caller's own buffers.

        The backward pass reads `x` again, so it must stay as it is until then.
        """
        passes, pullback = _passes(self, x.shape), None
        if is_train:
            y, extras, pullback = _call(passes.forward, BACKEND.get(), needs_dx, params, x, rest)
        else:
            y, extras = _call(passes.predict, BACKEND.get(), params, x, rest)
        dtype = y.dtype

        def backward(dy: Host) -> tuple[Any, Host | None]:
            kept = pullback or passes.forward(BACKEND.get(), needs_dx, params, x, rest)[2]
            d_params, dx = _call(passes.backward, kept, x, transfer.send(np.asarray(dy, dtype)))
            return jax.tree.map(np.asarray, d_params), transfer.fetch(dx) if needs_dx else None

        return transfer.fetch(y), extras, backward


class _Passes:
    """The jitted passes for one shape of input. JAX frees their code when they are dropped."""

    def __init__(self, compiled: Compiled, shape: tuple[int, ...]) -> None:
        # The backend is read while tracing, and is an argument only to key JAX's cache.
        def predict(backend: str, params: Any, x: Any, rest: Any) -> Any:
            return compiled.function(params, x, rest)

        def forward(backend: str, needs_dx: bool, params: Any, x: Any, rest: Any) -> Any:
            y, pull_back, extras = compiled.linearize(params, x, rest, needs_dx)
            kept, structure = jax.tree.flatten(pull_back)
            return y, extras, _Pullback([None if leaf is x else leaf for leaf in kept], structure)

        def backward(pullback: _Pullback, x: Any, dy: Any) -> Any:
            kept = [x if leaf is None else leaf for leaf in pullback.residuals]
            return jax.tree.unflatten(pullback.structure, kept)(dy)

        self.predict = jax.jit(predict, static_argnums=0)
        self.forward = jax.jit(forward, static_argnums=(0, 1))
        self.backward = jax.jit(backward)


_passes = lru_cache(maxsize=MOST_COMPILED)(_Passes)


def _call(jitted: Any, *args: Any) -> Any:
    if (watch := WATCHER.get()) is not None:
        watch(jitted, args)
    return jitted(*args)


def vjp(function: Callable[[Any, Any], tuple], params: Any, x: Any, needs_dx: bool) -> tuple:
    """`jax.vjp` of `function(params, x) -> (y, extras)`, which gives None for a `dx` not needed."""

    def run(params: Any, free_x: Any) -> tuple:
        return function(params, free_x if needs_dx else x)

    return jax.vjp(run, params, x if needs_dx else None, has_aux=True)
