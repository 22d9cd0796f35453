"""Refusing Thinc's own layers where they would mistake a sequence's time axis for another."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, ClassVar

from thinc.api import Model
from thinc.types import Padded

from ..thinc_internals import forward_of, rebuilt, twin_of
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
    return rebuilt(model, _with_guards)


def watched(model: Model, kinds: Collection[str], watch: Callable[[Model, Any], None]) -> Model:
    """A twin of `model` that calls `watch(layer, X)` before each stock layer of these kinds."""
    return rebuilt(
        model,
        lambda layer: (
            _with_rule(layer, _GuardedInput, watch) if stock_kind(layer) in kinds else layer
        ),
    )


def _with_guards(layer: Model) -> Model:
    kind = stock_kind(layer)
    rule: Callable[[Model, Any], None] | None
    if is_with_time(layer):
        check_runs_by_steps(layer)
    if rule := _OUTPUT_RULES.get(kind):
        layer = twin_of(
            layer, layers=[_with_rule(child, _GuardedOutput, rule) for child in layer.layers]
        )
    if rule := _INPUT_RULES.get(kind):
        layer = _with_rule(layer, _GuardedInput, rule)
        layer.init = _GuardedInput(layer.init, rule)
    return layer


def check_runs_by_steps(model: Model) -> None:
    _refuse_across_steps(model, "under with_time it would take the batch for one sequence")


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


def _with_rule(layer: Model, guard: type, rule: Callable[[Model, Any], None]) -> Model:
    return twin_of(layer, guard(forward_of(layer), rule))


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
