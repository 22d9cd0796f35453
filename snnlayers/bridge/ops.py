"""A backend for Thinc's own layers.

Host arrays give host arrays, so optimizers, losses and checkpoints work as they are. Tracers give
tracers. Products and costly activations run in XLA once they are large enough to repay the call.
"""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import jax
import numpy as np
from thinc.api import NumpyOps, registry

from ..arrays import Host
from .batches.host import to_host
from .lowering.traced_ops import TracedOps

LEAST_MULTIPLY_ADDS = 8_000_000
LEAST_ELEMENTS = 20_000
_EXACT_SHAPES = 64

_TRACED = TracedOps()
_COSTLY = (
    *("gelu", "gelu_approx", "swish", "mish", "dish", "sigmoid", "softmax"),
    *("backprop_gelu", "backprop_gelu_approx", "backprop_swish", "backprop_mish", "backprop_dish"),
)
_CHEAP = ("relu", "backprop_relu", "maxout", "backprop_maxout", "clipped_linear", "seq2col")
_shapes_seen: set[tuple[int, ...]] = set()


@registry.ops("JaxOps")
class JaxOps(NumpyOps):
    """Available as `use_ops("jax")`. What it leaves to `NumpyOps`, such as LSTMs, runs there."""

    name = "jax"

    def asarray(self, data: Any, dtype: Any = None) -> Any:
        if _any_traced(data):
            return _TRACED.asarray(data, dtype=dtype)
        return super().asarray(np.array(data) if isinstance(data, jax.Array) else data, dtype=dtype)

    def as_contig(self, data: Any, dtype: Any = None) -> Any:
        return (
            self.asarray(data, dtype)
            if isinstance(data, jax.Array)
            else super().as_contig(data, dtype)
        )

    def gemm(
        self, x: Any, y: Any, out: Any = None, trans1: bool = False, trans2: bool = False
    ) -> Any:
        if _any_traced(x, y):
            return _TRACED.gemm(x, y, out, trans1, trans2)
        x, y = (self.asarray(a) if isinstance(a, jax.Array) else a for a in (x, y))
        if not _is_large_product(x, y, trans1, trans2):
            return super().gemm(x, y, out=out, trans1=trans1, trans2=trans2)
        n_rows, n_columns = x.shape[trans1], y.shape[not trans2]
        # The batch is the first axis of `x`, and of `y` too where `x` is transposed.
        x = _pad_rows(x)
        y = _pad_rows(y, len(x)) if trans1 and not trans2 else y
        if trans1 and trans2:
            x = x[: y.shape[1]]
        product = to_host(_gemm(x, y, None, bool(trans1), bool(trans2)))[:n_rows, :n_columns]
        return product if out is None else _write(out, product)


_gemm = jax.jit(_TRACED.gemm, static_argnums=(3, 4))


def _is_large_product(x: Host, y: Host, trans1: bool, trans2: bool) -> bool:
    """False also for mistakes, which `NumpyOps` then reports."""
    return (
        x.ndim == y.ndim == 2
        and x.dtype == y.dtype == np.float32
        and x.shape[not trans1] == y.shape[trans2]
        and x.size * y.shape[not trans2] >= LEAST_MULTIPLY_ADDS
    )


def _any_traced(*values: Any) -> bool:
    return any(isinstance(value, jax.core.Tracer) for value in values)


def _pad_rows(x: Host, n_rows: int | None = None) -> Host:
    """XLA compiles per shape. After many, rows are rounded up by at most an eighth."""
    if n_rows is None:
        if len(_shapes_seen) < _EXACT_SHAPES:
            _shapes_seen.add(x.shape)
        step = 1 if x.shape in _shapes_seen else 1 << max(0, len(x).bit_length() - 4)
        n_rows = -(-len(x) // step) * step
    return x if n_rows == len(x) else np.pad(x, ((0, n_rows - len(x)), (0, 0)))


def _write(out: Host, values: Host) -> Host:
    out[...] = values
    return out


def _dispatching(name: str, is_costly: bool) -> Callable[..., Any]:
    on_host, on_tracers = getattr(NumpyOps, name), getattr(_TRACED, name)
    compiled = jax.jit(on_tracers)

    @wraps(on_host)
    def operation(self: JaxOps, *args: Any, **options: Any) -> Any:
        if _any_traced(*args):
            return on_tracers(*args, **options)
        args = tuple(self.asarray(a) if isinstance(a, jax.Array) else a for a in args)
        # Options are rare, and in-place work gains nothing from a trip to XLA.
        is_plain = not options.get("inplace") and options.get("temperature", 1) == 1
        is_plain &= options.keys() <= {"inplace", "temperature"}
        if not (is_costly and is_plain and args and all(map(partial(_is_like, args[0]), args))):
            return on_host(self, *args, **options)
        first = _pad_rows(args[0])
        result = compiled(first, *(_pad_rows(other, len(first)) for other in args[1:]))
        return to_host(result)[: len(args[0])]

    return operation


def _is_like(first: Any, array: Any) -> bool:
    """Whether `array` is a large float32 matrix shaped like `first`."""
    is_matrix = isinstance(array, np.ndarray) and array.ndim == 2 and array.dtype == np.float32
    return is_matrix and array.shape == first.shape and array.size >= LEAST_ELEMENTS


for _name in _COSTLY + _CHEAP:
    setattr(JaxOps, _name, _dispatching(_name, _name in _COSTLY))
