"""Running a traceable model in one piece, with Thinc's own backprop as its derivative."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import jax
from jax import Array
from thinc.api import Model

from .blueprint import Blueprint, Trace, Values, read_all
from .compiled import Compiled
from .discarding import is_discarded
from .padding import Buckets, Fitted
from .placement import Placement
from .program import Program
from .sequences import has_time, unpack
from .structure import is_side_by_side, is_with_time, stock_kind
from .temporal import add_gradients, draw_key, keep_statistics
from .time_axis import guarded
from .wrapper import WrappedFunction

# Only code that is known to be pure is traced. A user's layer might draw random numbers or keep
# counts, and a trace would freeze those without a word.
_STOCK = (
    "add chain clipped_linear concatenate dish dropout gelu hard_swish hard_swish_mobilenet "
    "layernorm linear logistic maxout mish noop relu residual sigmoid sigmoid_activation softmax "
    "softmax_activation swish"
)
_PURE_MODULES = {f"thinc.layers.{name}" for name in _STOCK.split()} | {
    f"snnlayers.{name}"
    for name in ("bridge.temporal", "bridge.wrapper", "layers.combinators", "layers.with_time")
}


class Untraceable(Exception):
    """The model cannot be compiled for this input. The cause says why."""


def is_traceable_itself(layer: Model) -> bool:
    forward: Any = layer._func
    while getattr(forward, "is_traceable", False):  # a wrapper whose work a compiled pass does too
        forward = forward.forward
    return getattr(forward, "__module__", None) in _PURE_MODULES


def is_traceable(model: Model) -> bool:
    return is_traceable_itself(model) and all(map(is_traceable, model.layers))


def run_whole(model: Model, X: Any, is_train: bool, placement: Placement) -> tuple[Any, Callable]:
    layers = list(model.walk())
    try:
        batch = unpack(X)
        trained, fixed = read_all(layers, is_train)
    except (TypeError, ValueError, KeyError) as error:
        raise Untraceable from error
    whole = _compile(Blueprint.of(layers, _is_setting), placement)
    pads_time = has_time(batch.data) and _takes_lengths(model)
    if batch.lengths is not None and not pads_time:
        raise Untraceable from ValueError("its stock layers take no unequal lengths once compiled")
    pads_batch = type(placement) is Placement and whole.has_separate_rows
    pads = {"pads_time": pads_time, "pads_batch": pads_batch}
    fitted = Fitted(batch, whole.buckets, is_train, is_discarded(model, X), **pads)

    def reread() -> tuple[Values, Values]:
        return read_all(layers, is_train)

    call = placement.begin(
        layers, fitted, draw_key(fixed) if is_train else None, (trained, fixed), reread
    )
    y, statistics, backward = whole.run(call, is_train, fitted.needs_dx)
    for layer, values in zip(layers, statistics, strict=True):
        keep_statistics(layer, values)

    shape = y.shape

    def backprop(dY: Any) -> Any:
        gradients, dx = backward(fitted.gradient_in(model.name, dY, shape))
        for layer, own in zip(layers, gradients, strict=True):
            add_gradients(layer, own)
        return fitted.gradient_out(dx)

    return fitted.output(y), backprop


def _takes_lengths(model: Model) -> bool:
    """Whether only layers that know about lengths meet the sequence."""
    waiting = [model]
    while waiting:
        layer = waiting.pop()
        if stock_kind(layer) == "chain":
            waiting += layer.layers[::-1]
        elif "program" in layer.attrs:
            if not layer.attrs["program"].keeps_time:
                return True
        elif is_side_by_side(layer):
            if not all(map(_takes_lengths, layer.layers)):
                return False
        elif not is_with_time(layer):
            return False
    return True


def _is_setting(value: Any) -> bool:
    return isinstance(value, bool | int | float | str | Program | WrappedFunction)


class _Whole:
    def __init__(self, blueprint: Blueprint, placement: Placement) -> None:
        self.blueprint, self.placement, self.buckets = blueprint, placement, Buckets()
        self.compiled = Compiled(lambda *args: self._forward(*args)[:2], self._linearize)
        self.failures: dict[tuple, str] = {}
        # A user's function might mix a batch's rows, and so see its padding.
        self.has_separate_rows = not any("function" in dict(n.settings) for n in blueprint.nodes)

    def run(self, call: Any, is_train: bool, needs_dx: bool) -> tuple[Any, Any, Callable]:
        case = call.x.shape, call.x.dtype, is_train
        if case not in self.failures:
            try:
                inputs = call.trained, call.x, call.rest
                return self.compiled(*inputs, is_train=is_train, needs_dx=needs_dx, transfer=call)
            except (TypeError, ValueError, IndexError) as error:
                self.failures[case] = str(error)
        raise Untraceable from ValueError(self.failures[case])

    def _forward(self, trained: Values, x: Array, rest: Any) -> tuple[Array, Values, Callable]:
        fixed, lengths, present, key = rest
        twins = self.blueprint.build(trained, fixed, Trace(key, lengths, present))
        with self.placement.tracing(), jax.numpy_rank_promotion("allow"):
            y, backprop = guarded(twins[0])(x, key is not None)

        def backward(needs_dx: bool, dy: Array) -> tuple[Values, Array | None]:
            with self.placement.tracing(), jax.numpy_rank_promotion("allow"):
                dx = backprop(dy)
            gradients = [{name: twin.get_grad(name) for name in twin.grad_names} for twin in twins]
            return self.placement.summed(gradients), self.placement.by_rows(
                dx
            ) if needs_dx else None

        statistics = [twin.attrs.get("statistics", {}) for twin in twins]
        return self.placement.by_rows(y), self.placement.summed(statistics), backward

    def _linearize(self, trained: Values, x: Array, rest: Any, needs_dx: bool) -> tuple:
        """Backprop closes over tracers. As a jaxpr's constants, they can leave the forward pass."""
        y, statistics, backward = self._forward(trained, x, rest)
        closed, shapes = jax.make_jaxpr(partial(backward, needs_dx), return_shape=True)(y)
        jaxpr, structure = closed.jaxpr, jax.tree.structure(shapes)

        def pull_back(residuals: list[Array], dy: Array) -> Any:
            return jax.tree.unflatten(structure, jax.core.eval_jaxpr(jaxpr, residuals, dy))

        return y, jax.tree_util.Partial(pull_back, list(closed.consts)), statistics


_compile = lru_cache(maxsize=128)(_Whole)
