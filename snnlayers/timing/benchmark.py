"""The `benchmark` wrapper."""

from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import jax
from thinc.api import Model, registry

from ..bridge.models.structure import check_layer
from ..bridge.models.wrappers import without, wrappers
from ..bridge.thinc_internals import being_initialized, forward_of, rebuilt, twin_of
from ..programs.layer import ModelProgram
from . import log
from .compilations import COUNT
from .stamps import Timed


@registry.layers("snnlayers.benchmark.v1")
def benchmark(layer: Model, name: str | None = None) -> Model:
    """Log the init, forward and backward times of `layer` under `name`. This is the `@` operator.

    It changes the layer's callbacks and returns the same layer, so results, size inference and
    checkpoints are those of the plain one. Applied again, it relabels.
    """
    check_layer("layer", layer)
    if not isinstance(name, str | None):
        raise TypeError(f'name must be a string, as in layer @ "name"; got {name!r}')
    label = layer.name if name is None else name
    forward, init = without(forward_of(layer), _TimedForward), without(layer.init, _TimedInit)
    layer.replace_callbacks(_TimedForward(forward, label), init=_TimedInit(init, label))
    return layer


def untimed(model: Model) -> Model:
    """A twin for passes that the user did not ask for, which stay out of the log."""

    def without_timer(layer: Model) -> Model:
        forward = without(forward_of(layer), _TimedForward)
        return layer if label_of(layer) is None else twin_of(layer, forward)

    return rebuilt(model, without_timer)


def label_of(layer: Model) -> str | None:
    """The name that a layer is timed under, if it is."""
    return next((timed.label for timed in wrappers(forward_of(layer), _TimedForward)), None)


# The label lives in the callbacks because a checkpoint overwrites a layer's name and attrs. They
# hold no layer, so that a copy is timed on its own weights.
@dataclass(frozen=True)
class _TimedForward:
    forward: Callable
    label: str

    @property
    def is_traceable(self) -> bool:
        return not log.is_on()

    def around(self, program: ModelProgram) -> ModelProgram:
        return Timed(parts=(program,), label=self.label)

    def __call__(self, model: Model, X: Any, is_train: bool) -> tuple[Any, Callable]:
        if not log.is_on() or being_initialized():  # `chain` runs its layers to infer sizes
            return self.forward(model, X, is_train=is_train)
        Y, backprop = _timed(self.label, "FORWARD", self.forward, model, X, is_train=is_train)
        return Y, lambda dY: _timed(self.label, "BACKWARD", backprop, dY)


@dataclass(frozen=True)
class _TimedInit:
    forward: Callable | None
    label: str

    def __call__(self, model: Model, X: Any = None, Y: Any = None) -> Any:
        return _timed(self.label, "INIT", self.forward or (lambda *_, **__: None), model, X=X, Y=Y)


def _timed(label: str, phase: str, function: Callable, *args: Any, **kwargs: Any) -> Any:
    compilations, start = COUNT.compilations, perf_counter()
    result = wait_for(function(*args, **kwargs))
    log.report(label, phase, perf_counter() - start, COUNT.compilations > compilations)
    return result


def wait_for(result: Any) -> Any:
    """Let JAX finish, or the next layer would bear the cost."""
    for leaf in jax.tree.leaves(result):
        if isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer):
            leaf.block_until_ready()
    return result
