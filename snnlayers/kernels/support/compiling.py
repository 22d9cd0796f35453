"""Compiling kernels with Numba, and keeping them on disk."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba import types
from numba.core.caching import FunctionCache

# Numba notices a change only in the file that defines a kernel, and not in what that file calls.
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))


def reads(ndim: int, dtype: types.Type = types.float32) -> types.Array:
    """The type of an input array. Vector loads need its last axis to be contiguous."""
    return types.Array(dtype, ndim, "A", readonly=True)


def writes(ndim: int, dtype: types.Type = types.float32) -> types.Array:
    return types.Array(dtype, ndim, "A")


def kernel(*signatures: tuple[types.Type, ...]) -> Callable[[Callable[..., Any]], Any]:
    """Compile a function now, for these argument types only, so no later shape compiles again.

    It runs without the GIL and cannot allocate, which spares it reference counting.
    """

    def compiler(cache: bool) -> Any:
        return numba.njit(
            list(signatures), nogil=True, cache=cache, error_model="numpy", _nrt=False
        )

    return lambda function: compile_cached(compiler, function)


inlined = numba.njit(inline="always")
"""For a part of a kernel. Constant arguments stay constants in it, such as a vector's width."""


def compile_cached(
    compiler: Callable[[bool], Any], function: Callable[..., Any], variant: str = ""
) -> Any:
    """Compile `function` under a name, and so a cache file, that is unique to what it does."""
    identity = _SOURCES + f"{variant} {numba.config.BOUNDSCHECK}".encode()
    function.__qualname__ = f"{function.__name__}_{hashlib.sha256(identity).hexdigest()[:16]}"
    try:
        try:
            return compiler(True)(function)
        except Exception:  # a damaged file can raise anything; a fault in the code raises again
            FunctionCache(function).flush()
            return compiler(True)(function)
    except (RuntimeError, OSError):  # there is no folder that the cache can be written to
        return compiler(False)(function)
