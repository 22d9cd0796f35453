"""The `benchmark` wrapper."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any

import jax
from thinc.api import Model, registry

from ..bridge.models.structure import check_layer
from ..bridge.models.wrappers import without, wrappers
from ..bridge.thinc_internals import being_initialized, forward_of, rebuilt, twin_of
from ..programs.layer import ModelProgram
from . import log
from .calls import Call, Output, Timer, describe_output, gives_spikes
from .compilations import COUNT
from .handlers import make_room_for
from .journal import StampedRun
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
    forward, init = without(forward_of(layer), _TimedForward), untimed_init(layer)
    layer.replace_callbacks(_TimedForward(forward, label), init=_TimedInit(init, label))
    _make_room_for_labels(layer, 0)
    return layer


def _make_room_for_labels(layer: Model, depth: int) -> None:
    if (label := label_of(layer)) is not None:
        make_room_for(label, depth)
    for child in layer.layers:
        _make_room_for_labels(child, depth + (label is not None))


def untimed(model: Model) -> Model:
    """A twin for passes that the user did not ask for, which stay out of the log."""

    def without_timer(layer: Model) -> Model:
        forward = without(forward_of(layer), _TimedForward)
        return layer if label_of(layer) is None else twin_of(layer, forward)

    return rebuilt(model, without_timer)


def untimed_init(layer: Model) -> Callable:
    return without(layer.init, _TimedInit)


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

    def around(self, layer: Model, program: ModelProgram, number: int) -> ModelProgram:
        identity, fires = (layer.id, self.label), gives_spikes(layer)
        return Timed(
            parts=(program,), number=number, fires=fires, hear=_log_steps, identity=identity
        )

    def __call__(self, model: Model, X: Any, is_train: bool) -> tuple[Any, Callable]:
        if not log.is_on() or being_initialized():  # `chain` runs its layers to infer sizes
            return self.forward(model, X, is_train=is_train)
        timer = Timer(model.id, self.label, _RUNNING.timer)
        (Y, backprop), call = _timed(timer, "FORWARD", self.forward, model, X, is_train=is_train)
        describe = partial(describe_output, model, Y)
        log.report([call._replace(is_train=is_train, describe_output=describe)])

        def timed_backprop(dY: Any) -> Any:
            dX, call = _timed(timer, "BACKWARD", backprop, dY)
            log.report([call._replace(is_train=is_train)])
            return dX

        return Y, timed_backprop


@dataclass(frozen=True)
class _TimedInit:
    forward: Callable | None
    label: str

    def __call__(self, model: Model, X: Any = None, Y: Any = None) -> Any:
        timer, init = Timer(model.id, self.label, _RUNNING.timer), self.forward
        result, call = _timed(timer, "INIT", init or (lambda *_, **__: None), model, X=X, Y=Y)
        log.report([call])
        return result


class _Running(threading.local):
    timer: Timer | None = None


_RUNNING = _Running()


def _timed(
    timer: Timer, phase: str, function: Callable, *args: Any, **kwargs: Any
) -> tuple[Any, Call]:
    outer, _RUNNING.timer = _RUNNING.timer, timer
    compilations, start = COUNT.compilations, perf_counter()
    try:
        result = wait_for(function(*args, **kwargs))
    finally:
        _RUNNING.timer = outer
    seconds = perf_counter() - start
    return result, Call(timer, phase, start, seconds, COUNT.compilations > compilations)


def _log_steps(run: StampedRun) -> None:
    timers: dict[int | None, Timer | None] = {None: None}
    for timed, parent in run.timers:
        timers[timed.number] = Timer(*timed.identity, timers[parent])  # type: ignore[call-arg]
    calls, wants_each = [], log.wants_records()
    for spans in run.spans:
        if (timer := timers.get(spans.number)) is None:
            continue
        output = (
            partial(Output, spans.shape, spans.firing_rate) if spans.phase == "FORWARD" else None
        )
        call = Call(timer, spans.phase, spans.starts[0], 0.0, describe_output=output)
        if wants_each:
            times = zip(spans.starts, spans.seconds, strict=True)
            calls += [call._replace(start=start, seconds=seconds) for start, seconds in times]
        else:
            mean = sum(spans.seconds) / run.n_steps
            calls.append(call._replace(seconds=mean, n_steps=run.n_steps))
    log.report(sorted(calls, key=lambda call: call.start + call.seconds) if wants_each else calls)


def wait_for(result: Any) -> Any:
    """Let JAX finish, or the next layer would bear the cost."""
    for leaf in jax.tree.leaves(result):
        if isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer):
            leaf.block_until_ready()
    return result
