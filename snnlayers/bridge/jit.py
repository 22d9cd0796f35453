"""A whole model as one compiled forward and one compiled backward pass."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
from thinc.api import Model, registry
from thinc.layers.chain import forward as chain_forward

from .first_calls import for_first_call, kind_of_call
from .keeping import KEEPER
from .placement import Placement
from .structure import check_layer, has_temporal_layers
from .whole import Untraceable, is_traceable, is_traceable_itself, run_whole
from .wrapping import unwrapped

# Below this many multiply-adds, NumPy finishes stock layers before XLA has been called.
LEAST_WORK = 8_000_000


@registry.layers("snnlayers.jit.v1")
def jit(model: Model) -> Model:
    """A twin of `model` that runs as one compiled pass. They share parameters and checkpoints.

    A timed layer, or one that cannot be traced, is a boundary: the parts on either side of it are
    compiled apart. Stock layers that are too small to repay a call into XLA run as they are.
    """
    return compiled_twin(model, Placement())


def compiled_twin(model: Model, placement: Placement, is_part: bool = False) -> Model:
    check_layer("model", model)
    forward = model._func.forward if isinstance(model._func, CompiledForward) else model._func
    return _twin(model, CompiledForward(forward, placement, is_part))


@dataclass
class CompiledForward:
    """It holds no layer, so that a copy of the model runs on its own weights."""

    forward: Callable
    placement: Placement
    is_part: bool = False
    """Whether it belongs to a larger compiled model, which does the checking."""
    work_per_row: int = 0
    checked: set[tuple] = field(default_factory=set)
    """The kinds of call that the model has passed its checks for."""

    def __call__(self, model: Model, X: Any, is_train: bool) -> tuple[Any, Callable]:
        case, forward = kind_of_call(X, is_train), self.forward
        if not self.is_part and case not in self.checked and has_temporal_layers(model):
            model = for_first_call(_twin(model, forward), is_train)
            forward = model._func
        result = self._run(model, forward, X, is_train)
        self.checked.add(case)
        return result

    def _run(self, model: Model, forward: Callable, X: Any, is_train: bool) -> tuple[Any, Callable]:
        placement = self.placement
        if (type(placement) is Placement and self._is_small(model, X)) or KEEPER.get() is not None:
            return forward(model, X, is_train=is_train)
        if forward is not unwrapped(forward):  # the timing goes around the compiled part
            inner = CompiledForward(forward.forward, placement, is_part=True)  # type: ignore[attr-defined]
            return replace(forward, forward=inner)(model, X, is_train)  # type: ignore[type-var]
        plain = _twin(model, forward)
        if is_traceable(plain):
            try:
                return run_whole(plain, X, is_train, placement)
            except Untraceable as reason:
                placement.check_running_outside(plain, reason.__cause__)
        elif is_traceable_itself(plain):
            plain._layers = self._parts(plain)
        else:
            placement.check_running_outside(plain, None)
        return plain(X, is_train)

    def _is_small(self, model: Model, X: Any) -> bool:
        """Whether it is one compiled layer as it is, or little work for NumPy."""
        if not self.work_per_row:
            layers = list(model.walk())
            calls_jax = any(layer.attrs.keys() & {"program", "function"} for layer in layers)
            sizes = [n.get_param(p).size for n in layers for p in n.param_names if n.has_param(p)]
            self.work_per_row = (LEAST_WORK if model.layers else -1) if calls_jax else sum(sizes)
        n_rows = (
            X.size // max(1, X.shape[-1]) if isinstance(X, np.ndarray) and X.ndim else LEAST_WORK
        )
        return n_rows * self.work_per_row < LEAST_WORK

    def _parts(self, model: Model) -> list[Model]:
        """The children, compiled. In a chain, neighbours that can be traced become one."""
        compile_ = partial(compiled_twin, placement=self.placement, is_part=True)
        if model._func is not chain_forward:
            return list(map(compile_, model.layers))
        parts: list[Model] = []
        for traceable, run in groupby(_links(model), is_traceable):
            layers = list(run)
            parts += map(compile_, [_joined(model, layers)] if traceable else layers)
        return parts


def _links(model: Model) -> list[Model]:
    """`>>` nests its chains. This is their layers in one row."""
    if model._func is not chain_forward:
        return [model]
    return [link for layer in model.layers for link in _links(layer)]


def _joined(chain: Model, layers: list[Model]) -> Model:
    joined = _twin(chain, chain_forward)
    joined._layers, joined._refs = layers, {}
    return joined


def _twin(model: Model, forward: Callable) -> Model:
    twin = copy.copy(model)
    twin._func = forward
    return twin
