"""Thinc's operations on JAX tracers.

Thinc's base `Ops` is written against an array module, and mostly works with `jax.numpy` as it is.
Here are the operations that write into their arrays, which a tracer does not allow.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient
from thinc.api import Ops


def _backprop_of(name: str) -> Callable[..., Array]:
    def backprop(
        self: Ops, dY: Array, X: Array, *args: Any, inplace: bool = False, **kw: Any
    ) -> Array:
        return jax.vjp(lambda x: getattr(self, name)(x, *args, **kw), X)[1](dY)[0]

    return backprop


class TracedOps(Ops):
    name = "traced"
    xp: Any = jnp

    def __init__(self, key: Array | None = None) -> None:
        super().__init__()
        self.key = key

    def gemm(
        self, x: Any, y: Any, out: Any = None, trans1: bool = False, trans2: bool = False
    ) -> Any:
        if x.ndim != 2 or y.ndim != 2 or out is not None:
            raise ValueError(f"gemm takes two matrices and no out; got {x.shape} and {y.shape}")
        return jnp.matmul(x.T if trans1 else x, y.T if trans2 else y, precision="highest")

    def asarray(self, data: Any, *, dtype: Any = None) -> Any:
        return jnp.asarray(data, dtype)

    def as_contig(self, data: Any, dtype: Any = None) -> Any:
        return jnp.asarray(data, dtype)

    def get_dropout_mask(self, shape: Any, drop: Any) -> Any:
        if drop is None or drop == 0:
            return jnp.ones(shape, jnp.float32)
        assert self.key is not None
        self.key, key = jax.random.split(self.key)
        return jnp.where(jax.random.uniform(key, shape, jnp.float32) >= drop, 1 / (1 - drop), 0)

    def softmax(self, x: Any, *, inplace: bool = False, **options: Any) -> Any:  # type: ignore[override]
        if inplace:  # the caller would throw the result away
            raise TypeError("softmax cannot work in place on a tracer")
        return super().softmax(x, **options)

    def relu(self, X: Any, inplace: bool = False) -> Any:
        return jax.nn.relu(X)

    def maxout(self, X: Any) -> Any:
        """As in Thinc's backprop, the first of those that tie gets the whole gradient."""
        which = X.argmax(axis=-1)
        is_first = which[..., None] == jnp.arange(X.shape[-1])[None, None]
        return jnp.where(is_first, X, 0).sum(axis=-1), which

    def clipped_linear(  # type: ignore[override]
        self,
        X: Any,
        slope: float = 1,
        offset: float = 0,
        min_val: float = 0,
        max_val: float = 1,
        inplace: bool = False,
    ) -> Any:
        """As in Thinc's backprop, there is no gradient at a bound."""
        Y = X * slope + offset
        return jnp.where((min_val < Y) & (Y < max_val), Y, stop_gradient(Y.clip(min_val, max_val)))

    def dish(self, X: Any, inplace: bool = False) -> Any:
        return 0.5 * X * (X * jax.lax.rsqrt(1 + X * X) + 1)

    def mish(self, X: Any, threshold: float = 20.0, inplace: bool = False) -> Any:
        return jnp.where(X >= threshold, X, jax.nn.mish(X))

    def erf(self, X: Any) -> Any:
        return jax.lax.erf(X)

    def backprop_clipped_linear(  # type: ignore[override]
        self,
        dY: Any,
        X: Any,
        slope: float = 1,
        offset: float = 0,
        min_val: float = 0,
        max_val: float = 1,
        inplace: bool = False,
    ) -> Any:
        Y = X * slope + offset
        return jnp.where((min_val < Y) & (Y < max_val), slope * dY, 0)

    def backprop_maxout(self, dY: Any, which: Any, P: int) -> Any:
        return jnp.where(which[..., None] == jnp.arange(P)[None, None], dY[..., None], 0)

    def seq2col(self, seq: Any, nW: int, *, lengths: Any = None) -> Any:
        if lengths is not None:
            raise TypeError("seq2col takes no lengths on a tracer")
        padded = jnp.pad(seq, ((nW, nW), (0, 0)))
        return jnp.hstack([padded[k : k + len(seq)] for k in range(2 * nW + 1)])

    def scatter_add(self, table: Any, indices: Any, values: Any) -> Any:
        raise TypeError("scatter_add cannot work in place on a tracer")

    backprop_mish: Any = _backprop_of("mish")
    backprop_hard_swish: Any = _backprop_of("hard_swish")
    backprop_hard_swish_mobilenet: Any = _backprop_of("hard_swish_mobilenet")
