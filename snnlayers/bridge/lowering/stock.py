"""Lowering the layers that are not ours. Most run their own `forward`, on tracers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import jax
from jax import Array
from thinc.api import Model

from ...core.types import Lengths, Values
from ...programs.base import LayerProgram, Options, Result, last_activation
from ...programs.layer import ModelProgram
from ...programs.nested import Calls, Chain, Nested, Residual, lengths_for
from ..models.time_axis import guarded
from ..models.wrappers import unwrapped
from ..thinc_internals import forward_of
from .lower import Lowering, has_rule, lowers
from .traced_ops import TracedOps

_RUN_AS_THEY_ARE = (
    "add clipped_linear concatenate dish gelu hard_swish hard_swish_mobilenet layernorm linear "
    "logistic maxout mish relu sigmoid sigmoid_activation softmax_activation swish"
)


class Outline(NamedTuple):
    """A layer without its arrays, from which a stand-in is made to run on tracers."""

    name: str
    forward: Callable
    dims: tuple[tuple[str, int | None], ...]
    attrs: tuple[tuple[str, Any], ...]

    @classmethod
    def of(cls, layer: Model) -> "Outline":
        """Of Thinc's own layers only the plain attrs matter, and so it can be hashed."""
        forward = unwrapped(forward_of(layer))
        kept = (bool | int | float | str) if has_rule(forward) else object
        attrs = tuple(item for item in layer.attrs.items() if isinstance(item[1], kept))
        dims = tuple((name, layer.maybe_get_dim(name)) for name in layer.dim_names)
        return cls(layer.name, forward, dims, attrs)

    def stand_in(self, params: Values, ops: Any, forward: Callable | None = None) -> Model:
        given: Any = {"dims": dict(self.dims), "attrs": dict(self.attrs), "params": params}
        return Model(self.name, forward or self.forward, ops=ops, **given)


@dataclass(frozen=True, kw_only=True)
class StockLayer(LayerProgram):
    ranks = None
    takes_lengths = False

    outline: Outline

    def apply(
        self,
        params: Values,
        state: Any,
        x: Array,
        lengths: Lengths,
        key: Array | None,
        options: Options,
    ) -> Result:
        return Result(_call(self.outline.stand_in(params, TracedOps(key)), x, options))


@dataclass(frozen=True, kw_only=True)
class StockSoftmax(StockLayer):
    """Thinc's backprop skips its softmax, so that is done apart."""

    def apply(
        self,
        params: Values,
        state: Any,
        x: Array,
        lengths: Lengths,
        key: Array | None,
        options: Options,
    ) -> Result:
        layer = self.outline.stand_in(params, TracedOps(key))
        normalizes = layer.attrs["softmax_normalize"] or options.train
        layer.attrs["softmax_normalize"] = False
        logits = _call(layer, x, options._replace(train=False))
        if not normalizes:
            return Result(logits)
        return Result(
            last_activation(jax.nn.softmax, logits / layer.attrs["softmax_temperature"], options)
        )


@dataclass(frozen=True, kw_only=True)
class Unchanged(LayerProgram):
    """Thinc's `Dropout`, whose rate `Layer` applies."""

    ranks = None

    def apply(
        self,
        params: Values,
        state: Any,
        x: Array,
        lengths: Lengths,
        key: Array | None,
        options: Options,
    ) -> Result:
        return Result(x)


class Descendant(NamedTuple):
    outline: Outline
    number: int
    program: ModelProgram | None
    children: tuple[int, ...]
    refs: tuple[tuple[str, int], ...]


@dataclass(frozen=True, kw_only=True)
class StockCombinator(Nested):
    """It runs its own `forward`, on stand-ins for the layers under it, which run their programs."""

    takes_lengths = False

    family: tuple[Descendant, ...]
    """Children first, and itself last."""

    def combine(self, calls: Calls, x: Array, lengths: Lengths, options: Options) -> Array:
        def run(
            program: ModelProgram, _: Model, X: Array, is_train: bool
        ) -> tuple[Array, Callable]:
            own = options._replace(train=is_train and options.train)
            return calls.run(program, X, lengths_for(X, x, lengths), own), _no_backprop

        ops = TracedOps(calls.keys[self.family[-1].number])
        built: dict[int, Model] = {}
        for outline, number, program, children, refs in self.family:
            own, forward = calls.params[number], None if program is None else partial(run, program)
            layer = built[number] = outline.stand_in(own.trained | own.fixed, ops, forward)
            layer.layers.extend(built[child] for child in children)
            for name, ref in refs:
                layer.set_ref(name, built[ref])
        return _call(layer, x, options)


def _call(layer: Model, x: Array, options: Options) -> Array:
    with jax.numpy_rank_promotion("allow"):
        return guarded(layer)(x, options.train)[0]


def _no_backprop(dY: Any) -> Any:
    raise TypeError("a lowered layer has no backprop, as JAX differentiates it")


def lower_as_it_is(layer: Model, lowering: Lowering) -> ModelProgram:
    if not layer.layers:
        return lowering.leaf(layer, StockLayer(outline=Outline.of(layer)))
    # A combinator of the user's may reach past its children.
    is_known = has_rule(forward_of(layer))
    nodes = [*layer.layers, layer] if is_known else list(layer.walk(order="dfs_post"))
    programs = {node.id: lowering.program(node) for node in nodes[:-1]}
    inside = {node.id: lowering.number(node) for node in nodes}

    def describe(node: Model) -> Descendant:
        children = () if is_known and node is not layer else node.layers
        refs = [(name, node.maybe_get_ref(name)) for name in (node.ref_names if children else ())]
        return Descendant(
            Outline.of(node),
            inside[node.id],
            programs.get(node.id),
            tuple(inside[child.id] for child in children),
            tuple((name, inside[ref.id]) for name, ref in refs if ref in nodes),
        )

    parts = tuple(programs[child.id] for child in layer.layers)
    return StockCombinator(parts=parts, family=tuple(map(describe, nodes)))


def _forward_in(module: str) -> Callable:
    return import_module(f"thinc.layers.{module}").forward


@lowers(_forward_in("chain"))
def _lower_chain(layer: Model, lowering: Lowering) -> ModelProgram:
    return Chain(parts=lowering.parts(layer))


@lowers(_forward_in("noop"))
def _lower_noop(layer: Model, lowering: Lowering) -> ModelProgram:
    return Chain(parts=())


@lowers(_forward_in("residual"))
def _lower_residual(layer: Model, lowering: Lowering) -> ModelProgram:
    return Residual(parts=lowering.parts(layer))


@lowers(_forward_in("dropout"))
def _lower_dropout(layer: Model, lowering: Lowering) -> ModelProgram:
    return lowering.leaf(layer, Unchanged())


@lowers(_forward_in("softmax"))
def _lower_softmax(layer: Model, lowering: Lowering) -> ModelProgram:
    return lowering.leaf(layer, StockSoftmax(outline=Outline.of(layer)))


for _module in _RUN_AS_THEY_ARE.split():
    lowers(_forward_in(_module))(lower_as_it_is)
