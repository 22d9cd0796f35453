"""What a model's last layer says about its outputs."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from thinc.api import Model

from ...bridge.batches.sequences import unpack
from ...bridge.models.gradient_kinds import Carried, carried_out
from ...bridge.models.structure import DENSE, is_with_time, program_of, stock_kind
from ...core.masking import has_time
from ...programs.encoders import PadProgram
from ...programs.glm import GLMProgram
from ...programs.readouts import FirstSpikeProgram, ReadoutProgram, ReduceProgram
from ...programs.spiking import SpikingProgram

Kind = Literal["softmax", "sigmoid", "first_spike", "bernoulli", "poisson", "values", "unknown"]

_PASS_OUTPUTS_ON = ("with_", "map_list", "resizable", "uniqued")
_STOCK_ENDS: dict[str, tuple[Kind, bool]] = {
    "softmax": ("softmax", True),
    "softmax_activation": ("softmax", False),
    "sigmoid": ("sigmoid", False),
    "sigmoid_activation": ("sigmoid", False),
    "logistic": ("sigmoid", False),
}


@dataclass(frozen=True)
class Ending:
    kind: Kind
    takes_logit_gradient: bool
    """Whether backprop skips the last softmax or sigmoid, as that of Thinc's `Softmax` does."""
    width: int | None
    """None if the targets are to decide it."""
    n_steps: int | None
    """The longest output's, or None if there is one row for each sample."""
    carries: Carried = None
    dt: float = 1.0

    @property
    def is_glm(self) -> bool:
        return self.kind in ("bernoulli", "poisson")

    def seen_in(self, outputs: Any, n_steps: int | None) -> "Ending":
        """With the width of real outputs, and `n_steps` if they are sequences."""
        data = unpack(outputs).data
        steps = (n_steps or data.shape[1]) if has_time(data) else None
        return replace(self, width=data.shape[-1], n_steps=steps)


def ending_of(model: Model, n_input_steps: int | None) -> Ending:
    row = _row(model)
    kind, sizes = _kind(row[-1] if row else model), (_width(row), _steps(model, n_input_steps))
    steps = [program.dt for program in map(program_of, model.walk()) if hasattr(program, "dt")]
    return Ending(*kind, *sizes, carried_out(model), steps[-1] if steps else 1.0)


def way_to_the_end(model: Model) -> list[Model]:
    """The model, and each part of it whose output is the model's."""
    parts = _parts(model)
    return [model, *(way_to_the_end(parts[-1]) if parts else ())]


def _parts(model: Model) -> list[Model]:
    kind = stock_kind(model)
    if kind == "chain" or kind.startswith(_PASS_OUTPUTS_ON) or is_with_time(model):
        return [layer for layer in model.layers if stock_kind(layer) not in ("dropout", "noop")]
    return []


def _row(model: Model) -> list[Model]:
    return [layer for part in _parts(model) for layer in _row(part)] or [model]


def _kind(layer: Model) -> tuple[Kind, bool]:
    program = program_of(layer)
    if isinstance(program, ReadoutProgram) and program.normalize_outputs:
        return "softmax", True
    if isinstance(program, FirstSpikeProgram):
        return "first_spike", False
    if isinstance(program, GLMProgram):
        return "poisson" if program.family == "poisson" else "bernoulli", True
    if stock_kind(layer) in _STOCK_ENDS:
        return _STOCK_ENDS[stock_kind(layer)]
    if stock_kind(layer) in DENSE or (program and not isinstance(program, ReduceProgram)):
        return "values", False
    # It may give probabilities. If so, a layer written for Thinc is taken to follow its custom.
    return "unknown", layer.attrs.get("function") is None


def _width(row: list[Model]) -> int | None:
    for layer in reversed(row):
        if layer.has_dim("nO") or "W" in layer.param_names or layer.layers:
            return layer.maybe_get_dim("nO")
    return None


def _steps(model: Model, n_steps: int | None) -> int | None:
    program = program_of(model)
    if isinstance(program, PadProgram) and n_steps:
        return n_steps + program.n_added
    if program is not None and not isinstance(program, SpikingProgram):
        return (n_steps or getattr(program, "n_steps", None)) if program.keeps_time else None
    if stock_kind(model).startswith("reduce_"):
        return None
    for layer in model.layers if stock_kind(model) == "chain" else model.layers[:1]:
        n_steps = _steps(layer, n_steps)
    return n_steps
