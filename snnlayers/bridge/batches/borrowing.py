"""Keeping a layer's input for backprop, though the caller may refill the array before then."""

import numpy as np

from ...arrays import Host
from ..thinc_internals import input_behind_chains
from .host import LARGE, aligned_copy, is_result


def safe_to_keep(x: Host, given: Host) -> Host:
    """`x`, which was made from the array `given`, or a copy if anyone else could write to it."""
    if x.nbytes < LARGE:
        return x.copy()
    if not np.may_share_memory(x, given) or (is_result(x) and _is_inside_the_model(x)):
        return x
    return aligned_copy(x, x.dtype)


def _is_inside_the_model(x: Host) -> bool:
    """Whether only chains have handled `x`. Copying between all layers would add 10% to a step."""
    outer_input = input_behind_chains()
    return isinstance(outer_input, np.ndarray) and not np.may_share_memory(x, outer_input)
