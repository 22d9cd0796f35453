"""Keeping a layer's input for backprop, though the caller may refill the array before then."""

import sys
from types import FrameType
from typing import Any

import numpy as np

from .host import LARGE, Host, aligned_copy, is_result

_ONLY_PASSING = ("thinc.model", "thinc.layers.chain", "thinc.layers.residual")


def safe_to_keep(x: Host, given: Host) -> Host:
    """`x`, which was made from the array `given`, or a copy if anyone else could write to it."""
    if x.nbytes < LARGE:
        return x.copy()
    if not np.may_share_memory(x, given) or (is_result(x) and _is_inside_the_model(x)):
        return x
    return aligned_copy(x, x.dtype)


def _is_inside_the_model(x: Host) -> bool:
    """Whether only chains have handled `x`. Copying between all layers would add 10% to a step.

    Thinc does not tell a layer who calls it, so this looks for the outermost call in the stack.
    """
    outer_input: Any = None
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if module not in _ONLY_PASSING and not module.startswith("snnlayers."):
            break
        if module == "thinc.model":
            outer_input = frame.f_locals.get("X")
        frame = frame.f_back
    return isinstance(outer_input, np.ndarray) and not np.may_share_memory(x, outer_input)
