"""A whole model as one compiled forward and one compiled backward pass."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import groupby
from typing import Any, ClassVar

import jax
import numpy as np
from thinc.api import Model, registry

from ...programs.layer import ModelProgram
from ..batches.padding import Buckets
from ..batches.sequences import unpack
from ..lowering.lower import Lowered, Untraceable, has_rule, lower
from ..models.first_calls import for_first_call, kind_of_call
from ..models.freezing import FrozenForward, frozen_names
from ..models.structure import check_layer, has_temporal_layers, program_of, stock_kind
from ..models.wrappers import must_be_called, unwrapped, without
from ..thinc_internals import forward_of, twin_of
from .placement import Placement
from .running import PLAIN, Route, run
from .side_channel import CHANNEL, Observer, SideChannel

# Below this many multiply-adds, NumPy finishes stock layers before XLA has been called.
LEAST_WORK = 8_000_000


@registry.layers("snnlayers.jit.v1")
def jit(model: Model) -> Model:
    """A twin of `model` that runs as one compiled pass. They share parameters and checkpoints.

    A timed layer, or one that cannot be traced, is a boundary: the parts on either side of it are
    compiled apart. Stock layers that are too small to repay a call into XLA run as they are.
    """
    return compiled_twin(model, Compiler())


def compiled_twin(model: Model, compiler: "Compiler") -> Model:
    forward = forward_of(check_layer("model", model))
    return twin_of(model, CompiledForward(without(forward, CompiledForward), compiler))


@dataclass(frozen=True)
class CompiledForward:
    """It holds no layer, so that a copy of the model runs on its own weights."""

    is_traceable: ClassVar[bool] = True

    forward: Callable
    compiler: "Compiler"

    def __call__(self, model: Model, X: Any, is_train: bool) -> tuple[Any, Callable]:
        return self.compiler.run(model, self.forward, X, is_train)


@dataclass
class Compiler:
    """Runs as much of a model in one piece as it can."""

    route: Route = PLAIN
    is_part: bool = False
    """Whether its model belongs to a larger compiled one, which does the checking."""
    work_per_row: int = 0
    checked: set[tuple] = field(default_factory=set)
    """The kinds of call that the model has passed its checks for."""

    def run(self, model: Model, forward: Callable, X: Any, is_train: bool) -> tuple[Any, Callable]:
        case = kind_of_call(X, is_train)
        if not self.is_part and case not in self.checked and has_temporal_layers(model):
            model = for_first_call(twin_of(model, forward), is_train)
            forward = forward_of(model)
        result = self._run(model, forward, X, is_train)
        self.checked.add(case)
        return result

    def _run(self, model: Model, forward: Any, X: Any, is_train: bool) -> tuple[Any, Callable]:
        route, channel = self.route, CHANNEL.get()
        if channel is not None:  # state and records stay on one device
            route = route._replace(placement=PLAIN.placement)
        is_small = route.placement.partition is None and self._is_small(model, X)
        if is_small or isinstance(channel, Observer):
            return _run_plainly(model, forward, X, is_train)
        if must_be_called(forward):  # the timing goes around the compiled part
            inner = CompiledForward(forward.forward, Compiler(route, is_part=True))
            return replace(forward, forward=inner)(model, X, is_train)
        try:
            return _run_whole(lower(model, forward), X, is_train, route, channel)
        except Untraceable as reason:
            if reason.__cause__ is None and has_rule(forward):
                model = twin_of(model, forward, _compiled_parts(model, route))
            else:
                route.placement.check_running_outside(model, reason.__cause__)
        return _run_plainly(model, forward, X, is_train)

    def _is_small(self, model: Model, X: Any) -> bool:
        """Whether it is one compiled layer as it is, or little work for NumPy."""
        if not self.work_per_row:
            layers = list(model.walk())
            calls_jax = any(program_of(layer) or layer.attrs.get("function") for layer in layers)
            sizes = [n.get_param(p).size for n in layers for p in n.param_names if n.has_param(p)]
            self.work_per_row = (LEAST_WORK if model.layers else -1) if calls_jax else sum(sizes)
        n_rows = (
            X.size // max(1, X.shape[-1]) if isinstance(X, np.ndarray) and X.ndim else LEAST_WORK
        )
        return n_rows * self.work_per_row < LEAST_WORK


def _run_plainly(model: Model, forward: Callable, X: Any, is_train: bool) -> tuple[Any, Callable]:
    if frozen_names(model) and program_of(model) is None:  # perhaps since the twin was made
        forward = FrozenForward(forward)
    return forward(model, X, is_train=is_train)


@dataclass
class _Shared:
    """What the twins of equal programs have found out."""

    buckets: Buckets = field(default_factory=Buckets)
    failures: dict[tuple, str] = field(default_factory=dict)


@lru_cache(maxsize=128)
def _shared(program: ModelProgram, placement: Placement) -> _Shared:
    return _Shared()


def _run_whole(
    lowered: Lowered, X: Any, is_train: bool, route: Route, channel: SideChannel | None
) -> tuple[Any, Callable]:
    """After a mistake the layers are run one by one, and say what it is in their own words."""
    shared = _shared(lowered.program, route.placement)
    try:
        batch = unpack(X)
        if batch.lengths is not None and not lowered.program.takes_lengths:
            raise ValueError("its stock layers take no unequal lengths once compiled")
        case = batch.data.shape, batch.data.dtype, is_train
        if failure := shared.failures.get(case):
            raise ValueError(failure)
        try:
            return run(lowered, batch, is_train, route, shared.buckets, channel)
        except jax.errors.JAXTypeError as error:  # it needs values, and would at every call
            shared.failures[case] = str(error)
            raise
    except (TypeError, ValueError, LookupError) as error:
        raise Untraceable from error


def _compiled_parts(model: Model, route: Route) -> list[Model]:
    """The children, compiled. In a chain, neighbours that can be traced become one."""
    parts, later = model.layers, route._replace(is_private=False)
    routes = [later] * len(parts)
    if stock_kind(model) == "chain":
        parts = []
        for traceable, neighbours in groupby(_in_a_row(model.layers), _is_traceable):
            layers = list(neighbours)
            parts += [twin_of(model, unwrapped(forward_of(model)), layers)] if traceable else layers
        routes = [route, *[later] * len(parts)]
    return [
        compiled_twin(part, Compiler(own, is_part=True))
        for part, own in zip(parts, routes, strict=False)
    ]


def _in_a_row(layers: list[Model]) -> Iterator[Model]:
    """`>>` nests its chains."""
    for layer in layers:
        if stock_kind(layer) == "chain" and not must_be_called(forward_of(layer)):
            yield from _in_a_row(layer.layers)
        else:
            yield layer


def _is_traceable(model: Model) -> bool:
    forwards = [forward_of(layer) for layer in model.walk()]
    return all(has_rule(forward) and not must_be_called(forward) for forward in forwards)
