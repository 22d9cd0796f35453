"""A model's structure without its weights, from which a twin is built to run on tracers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import Any, TypeAlias

import jax
import numpy as np
from jax import Array
from thinc.api import Model

from ..core.types import Lengths, Params
from . import temporal, wrapper
from .compiled import vjp
from .sequences import has_time
from .traced_ops import Rate, TracedOps
from .wrapping import unwrapped

Values: TypeAlias = list[dict[str, Any]]
"""A dict of arrays for each layer, in the order of `walk`."""


@dataclass(frozen=True)
class _Node:
    forward: Callable
    children: tuple[int, ...]
    dims: tuple[tuple[str, int | None], ...]
    settings: tuple[tuple[str, Any], ...]
    name: str = field(compare=False)
    refs: dict[str, int] = field(compare=False)


@dataclass(frozen=True)
class Blueprint:
    """Equal blueprints compute the same, and so share their compiled code."""

    nodes: tuple[_Node, ...]

    @classmethod
    def of(cls, layers: list[Model], kept: Callable[[Any], bool]) -> "Blueprint":
        """`layers` are a model's, root first. `kept` says which attrs the twin needs."""
        numbers = {id(layer): number for number, layer in enumerate(layers)}
        return cls(
            tuple(
                _Node(
                    unwrapped(layer._func),
                    tuple(numbers[id(child)] for child in layer.layers),
                    tuple(layer._dims.items()),
                    tuple(
                        (k, v) for k, v in layer.attrs.items() if k != "dropout_rate" and kept(v)
                    ),
                    layer.name,
                    {k: numbers[id(v)] for k, v in layer._refs.items() if id(v) in numbers},
                )
                for layer in layers
            )
        )

    def build(self, trained: Values, fixed: Values, trace: "Trace") -> list[Model]:
        ops = TracedOps(trace.next_key)
        twins: list[Model] = []
        for node, free, others in zip(self.nodes, trained, fixed, strict=True):
            attrs = dict(node.settings) | {"trace": trace, "fixed": others, "dropout_rate": 0}
            if "dropout_rate" in others:
                attrs["dropout_rate"] = Rate(others["dropout_rate"])
            forward = _ON_TRACERS.get(node.forward, node.forward)
            twins.append(
                Model(node.name, forward, dims=dict(node.dims), params=free, attrs=attrs, ops=ops)
            )
        for node, twin in zip(self.nodes, twins, strict=True):
            twin.layers.extend(twins[child] for child in node.children)
            twin._refs = {name: twins[number] for name, number in node.refs.items()}
        return twins


class Trace:
    """What the layers of one traced call share.

    `present` marks the rows of the batch that are samples and not padding. `for_autodiff` means
    that JAX will differentiate the output, and nobody will call Thinc's backprop.
    """

    def __init__(
        self,
        key: Array | None,
        lengths: Lengths,
        present: Array | None = None,
        for_autodiff: bool = False,
    ) -> None:
        self.key, self.lengths, self.present, self.for_autodiff = (
            key,
            lengths,
            present,
            for_autodiff,
        )
        self._draws = count()

    def next_key(self) -> Array:
        assert self.key is not None
        return jax.random.fold_in(self.key, next(self._draws))

    def lengths_of(self, x: Array) -> Lengths:
        """A row of a 2-D batch has length 1, or 0 if it is padding."""
        if has_time(x) and self.lengths is not None:
            return self.lengths
        if self.present is None or len(self.present) != len(x):
            return None
        return self.present * (x.shape[1] if has_time(x) else 1)


def read_all(layers: list[Model], is_train: bool) -> tuple[Values, Values]:
    """The values that get a gradient, and the others."""
    pairs = [temporal.read_params(layer, is_train) for layer in layers]
    return [trained for trained, _ in pairs], [fixed for _, fixed in pairs]


def _differentiate(
    twin: Model, function: Callable[[Params, Array], Any], x: Array
) -> tuple[Any, Any, Callable]:
    """Run `function(params, x) -> (y, extras)`, and give it a backprop like a Thinc layer's."""
    params: Any = {name: twin.get_param(name) for name in twin.param_names}
    if twin.attrs["trace"].for_autodiff:
        y, extras = function(params, x)
        return y, extras, lambda dY: dY
    is_float = jax.dtypes.issubdtype(x.dtype, np.floating)
    y, pull_back, extras = vjp(function, params, x, is_float)

    def backprop(dY: Array) -> Array:
        gradients, dx = pull_back(dY.astype(y.dtype))
        for name, gradient in gradients.items():
            twin.inc_grad(name, gradient)
        return dx if is_float else jax.numpy.zeros(x.shape, np.float32)

    return y, extras, backprop


def _run_program(twin: Model, X: Array, is_train: bool) -> tuple[Array, Callable]:
    program, trace, fixed = (twin.attrs[name] for name in ("program", "trace", "fixed"))
    temporal.check_shape(twin, X.shape)
    if not trace.for_autodiff:
        program.check_differentiable(X)
    else:
        fixed = {name: value for name, value in fixed.items() if name != "rate_penalty"}
        if is_train and program.is_random:
            fixed["noise_key"] = trace.next_key()
    key = trace.next_key() if is_train else None

    def run(trained: Params, x: Array) -> tuple[Array, Params]:
        y, state = program.run(trained | fixed, None, x, trace.lengths_of(x), key)
        return y, state.get("statistics", {})

    y, statistics, backprop = _differentiate(twin, run, X)
    twin.attrs.update(statistics=statistics, fixed=fixed | statistics)
    return program.finish(y), backprop


def _run_function(twin: Model, X: Array, is_train: bool) -> tuple[Array, Callable]:
    y, _, backprop = _differentiate(twin, lambda *args: twin.attrs["function"].call(*args, None), X)
    return y, backprop


_ON_TRACERS: dict[Callable, Callable] = {
    temporal.forward: _run_program,
    wrapper.forward: _run_function,
}
