"""Running a model to learn about it, with no effect on the model or on later random numbers."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from thinc.api import Model

from ..bridge.models.wrappers import unwrapped
from ..bridge.thinc_internals import forward_of, set_forward
from ..timing.benchmark import untimed_init


@contextmanager
def keeping_random_state() -> Iterator[None]:
    numpys, pythons = np.random.get_state(), random.getstate()
    try:
        yield
    finally:
        np.random.set_state(numpys)
        random.setstate(pythons)


def plain_copy(model: Model) -> tuple[Model, dict[int, Model]]:
    """A copy that is not timed, compiled or sharded, and the original of each of its `id`s."""
    twin = model.copy()
    for layer in twin.walk():
        set_forward(layer, unwrapped(forward_of(layer)))
        layer.init = untimed_init(layer)
    return twin, {own.id: layer for own, layer in zip(twin.walk(), model.walk(), strict=True)}
