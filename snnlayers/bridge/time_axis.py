"""Refusing Thinc's own layers where they would mistake a sequence's time axis for another."""

import copy
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, ClassVar

from thinc.api import Model
from thinc.types import Padded

from .structure import DENSE, is_with_time, stock_kind

_ACROSS_STEPS = (
    "bidirectional",
    "expand_window",
    "lstm",
    "parametricattention",
    "parametricattention_v2",
)


def guarded(model: Model) -> Model:
    """A twin of `model`, on the same parameters, whose stock layers check what they are given.

    Only running a model tells what reaches a layer, as any layer of the user's may come before it.
    """
    kind, children = stock_kind(model), [guarded(child) for child in model.layers]
    if is_with_time(model):
        _refuse_across_steps(model, "under with_time it would take the batch for one sequence")
    if kind in _OUTPUT_RULES:
        children = [_with_rule(child, _GuardedOutput, _OUTPUT_RULES[kind]) for child in children]
    model = _with_children(model, children)
    if kind in _INPUT_RULES:
        model = _with_rule(model, _GuardedInput, _INPUT_RULES[kind])
        model.init = _GuardedInput(model.init, _INPUT_RULES[kind])
    return model


def watched(model: Model, kinds: Collection[str], watch: Callable[[Model, Any], None]) -> Model:
    """A twin of `model` that calls `watch(layer, X)` before each stock layer of these kinds."""
    model = _with_children(model, [watched(child, kinds, watch) for child in model.layers])
    return _with_rule(model, _GuardedInput, watch) if stock_kind(model) in kinds else model


def check_streamable(model: Model) -> None:
    _refuse_across_steps(
        model, "a Stream cannot carry its state, so it would start again at each chunk"
    )


def _refuse_across_steps(model: Model, why: str) -> None:
    for node in model.walk():
        if stock_kind(node) in _ACROSS_STEPS:
            raise ValueError(
                f"Thinc's {stock_kind(node)} works across steps, and {why}. Run it on whole "
                "sequences in a list, or use SpikingLayer(recurrent=True) or DelayedSynapse"
            )


def _with_children(model: Model, children: list[Model]) -> Model:
    if children == model.layers:
        return model
    twin = copy.copy(model)
    twin._layers = children
    return twin


def _with_rule(layer: Model, guard: type, rule: Callable[[Model, Any], None]) -> Model:
    twin = copy.copy(layer)
    twin._func = guard(layer._func, rule)
    return twin


@dataclass(frozen=True)
class _GuardedInput:
    is_traceable: ClassVar[bool] = True
    forward: Callable
    rule: Callable[[Model, Any], None]

    def __call__(self, model: Model, X: Any = None, *args: Any, **options: Any) -> Any:
        self.rule(model, X)
        return self.forward(model, X, *args, **options)


class _GuardedOutput(_GuardedInput):
    def __call__(self, model: Model, X: Any = None, *args: Any, **options: Any) -> Any:
        Y, backprop = self.forward(model, X, *args, **options)
        self.rule(model, Y)
        return Y, backprop


def _rank(signal: Any) -> int:
    """That of an array. A list, a `Ragged` and a `Padded` have 0."""
    return getattr(signal, "ndim", 0)


def _needs_rows(layer: Model, X: Any) -> None:
    if _rank(X) in (3, 5) or isinstance(X, list | Padded):
        raise ValueError(
            f"Thinc's {stock_kind(layer)} takes (batch, features), and got a sequence. Wrap it in "
            "with_time(...) to run it at each step, or put reduce_time() or a Readout before it"
        )


def _needs_a_list(layer: Model, X: Any) -> None:
    if _rank(X) in (3, 5):
        raise ValueError(
            f"Thinc's {stock_kind(layer)} would take the first axis of an array for time, and it "
            "is the batch. Pass the sequences as a list: list(X)"
        )


def _needs_no_frames(layer: Model, X: Any) -> None:
    if _rank(X) == 5 or (isinstance(X, list) and X and _rank(X[0]) == 4):
        kind = stock_kind(layer)
        raise ValueError(f"Thinc's {kind} takes an image's width for nI. Use snnlayers.{kind}")


def _can_be_joined(layer: Model, Y: Any) -> None:
    if _rank(Y) in (3, 5) or isinstance(Y, Padded):
        raise ValueError(
            f"Thinc's concatenate would join the sequences of {layer.name!r} along time. "
            "Use snnlayers.concatenate, which is | in operators()"
        )


def _can_be_added(layer: Model, Y: Any) -> None:
    if not _rank(Y):
        raise ValueError(
            f"Thinc's add cannot add the {type(Y).__name__} of sequences from {layer.name!r}. "
            "Use snnlayers.add, which is + in operators()"
        )


_INPUT_RULES = dict.fromkeys((*DENSE, "layernorm", "expand_window"), _needs_rows) | {
    "with_padded": _needs_a_list,
    "add": _needs_no_frames,
    "concatenate": _needs_no_frames,
}
_OUTPUT_RULES = {"concatenate": _can_be_joined, "add": _can_be_added}
