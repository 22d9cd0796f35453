"""Following spike-time gradients through a model, to the layers that would spoil them."""

from collections.abc import Callable
from typing import Literal, TypeAlias

from thinc.api import Model

from ...core.synapses.queued import Queued
from ...programs.function import FunctionProgram
from ...programs.readouts import ReadoutProgram, ReduceProgram
from .structure import DENSE, is_with_time, program_of, stock_kind

Carried: TypeAlias = Literal["spike times", "jumps", "surrogate"] | None
"""What a signal's gradient is of. "jumps" is a voltage that jumps at spikes with "spike times"."""

USE_INSTEAD = "Use a FirstSpikeReadout, a Readout or van_rossum_loss, or else surrogate gradients"
_LINEAR = ("linear", "noop")
_SIDE_BY_SIDE = ("snnlayers.add.v1", "snnlayers.concatenate.v1")
_STRICTEST_FIRST: tuple[Carried, ...] = ("spike times", "jumps", "surrogate", None)


def carried_out(model: Model) -> Carried:
    """That of the model's output."""
    return _follow(model, None, lambda layer, carried: None)


def inputs_of(model: Model) -> list[tuple[Model, Carried]]:
    """Each layer that has no others in it, with what its input carries."""
    met: list[tuple[Model, Carried]] = []
    _follow(model, None, lambda layer, carried: met.append((layer, carried)))
    return met


def refuse_spoilers(inputs: list[tuple[Model, Carried]]) -> None:
    for layer, carried in inputs:
        program = program_of(layer)
        if getattr(program, "spike_time", False) and layer.attrs.get("rate_penalty"):
            raise ValueError(
                f"{layer.name!r} has spike-time gradients, which neither make nor remove spikes, "
                "so its rate penalty could do nothing. Leave it out"
            )
        if carried == "surrogate" and has_queue(layer) and program.spike_time:
            raise ValueError(
                f"the queue of {layer.name!r} would take the surrogate gradients of the layer "
                'before it for spike times. Use queue="lossless", or one kind of gradient'
            )
        if why := _spoils(layer, carried):
            raise ValueError(
                f"{layer.name!r} would spoil the spike-time gradients of the layer before it, "
                f"as {why}. {USE_INSTEAD}"
            )


def has_queue(layer: Model) -> bool:
    """Whether its input goes through one that drops spikes."""
    return isinstance(getattr(program_of(layer), "synapses", None), Queued)


def _spoils(layer: Model, carried: Carried) -> str:
    program, kind = program_of(layer), stock_kind(layer)
    how = getattr(program, "how", None) or getattr(program, "reduce", None) or kind
    if carried not in ("spike times", "jumps"):
        return ""
    if program is not None and program.fires and not program.spike_time:
        return 'its neurons do not have gradient="spike_time"'
    is_smoothed = carried == "jumps" and isinstance(program, ReadoutProgram)
    if how in ("max", "Max", "reduce_max") and not is_smoothed:
        return "the highest value lies on a jump, where it has no derivative by a spike's time"
    if carried == "jumps":
        return ""
    if isinstance(program, ReduceProgram) or kind.startswith("reduce_"):
        return "it counts spikes, which moving one does not change"
    if kind == "dropout":
        drops = layer.attrs["dropout_rate"] and layer.attrs["is_enabled"]
        return (
            "it drops single steps; SpikingLayer(dropout=...) drops whole neurons" if drops else ""
        )
    is_nonlinear = kind in (*DENSE, "layernorm") or kind.endswith("_activation")
    return "it is not linear in the spikes" if is_nonlinear and kind not in _LINEAR else ""


def _follow(layer: Model, carried: Carried, meet: Callable[[Model, Carried], None]) -> Carried:
    kind = stock_kind(layer)
    if not layer.layers:
        meet(layer, carried)
        return _after(layer, carried)
    if kind == "chain" or kind.startswith("with_") or is_with_time(layer):
        for part in layer.layers:
            carried = _follow(part, carried, meet)
        return carried
    is_known = (
        kind in ("add", "concatenate", "residual") or layer.attrs.get("factory") in _SIDE_BY_SIDE
    )
    branches = [_follow(part, carried if is_known else None, meet) for part in layer.layers]
    branches += [carried] * (kind == "residual")
    return min(branches, key=_STRICTEST_FIRST.index) if is_known else None


def _after(layer: Model, carried: Carried) -> Carried:
    program = program_of(layer)
    if program is None:  # a layer of the user's own is trusted
        return carried if stock_kind(layer) in (*_LINEAR, "dropout") else None
    if program.fires:
        return "spike times" if program.spike_time else "surrogate"
    if not program.keeps_time or isinstance(program, FunctionProgram):
        return None
    if (neuron := getattr(program, "neuron", None)) is None:
        return carried
    return "jumps" if carried == "spike times" and "tau_syn" not in neuron.settings else None
