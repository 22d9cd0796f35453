"""A function that XLA calls, with no Python between, to note the time.

It follows XLA's stable C interface, `xla/ffi/api/c_api.h`. The places below count 64-bit words.
"""

import time
from typing import Any

import jax
import numba
from numba import types
from numba.extending import intrinsic

from .compiling import compile_cached

TARGET = "snnlayers_note_time"
"""Its first operand is two int64, viewed as uint32: a journal's address, and a tag. The second is
one word to note beside the time."""

_FRAME_EXTENSION, _FRAME_OPERANDS, _BUFFER_DATA = 1, 9, 3
_EXTENSION_KIND, _EXTENSION_METADATA, _IS_METADATA = 1, 3, 1
_METADATA_VERSION, _METADATA_TRAITS = 3, 4
_VERSION = 3 << 32  # major 0 and minor 3, which XLA checks
_LOW_HALF = 2**32 - 1
_MONOTONIC = time.CLOCK_MONOTONIC
_clock_gettime = types.ExternalFunction("clock_gettime", types.intc(types.intc, types.intp))


@intrinsic
def _words(_: Any, address: Any) -> Any:
    pointer = types.CPointer(types.int64)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(pointer))

    return pointer(types.int64), generate


def _note_time(frame: int) -> int:
    """A journal holds its number of entries, its room, and for each a tag, s, ns and the word."""
    extension = _words(frame)[_FRAME_EXTENSION]
    if extension and _words(extension)[_EXTENSION_KIND] & _LOW_HALF == _IS_METADATA:
        metadata = _words(_words(extension)[_EXTENSION_METADATA])
        metadata[_METADATA_VERSION], metadata[_METADATA_TRAITS] = _VERSION, 0
        return 0
    operands = _words(_words(frame)[_FRAME_OPERANDS])
    where, word = (
        _words(_words(operands[0])[_BUFFER_DATA]),
        _words(_words(operands[1])[_BUFFER_DATA]),
    )
    address, tag = where[0], where[1]
    journal = _words(address)
    count = journal[0]
    if count < journal[1]:
        journal[0], journal[2 + 4 * count], journal[5 + 4 * count] = count + 1, tag, word[0]
        _clock_gettime(_MONOTONIC, address + 8 * (3 + 4 * count))
    return 0


_HANDLER = compile_cached(
    lambda cache: numba.cfunc(types.int64(types.int64), cache=cache), _note_time
)
jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(_HANDLER.ctypes), platform="cpu")
