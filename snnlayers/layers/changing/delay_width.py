"""How far a delay's gradient looks in time."""

from typing import Any

from thinc.api import Model

from ... import checks
from ...bridge.models.structure import check_layer, program_of
from ...core.quantities import Delay
from ...programs.ensembles import SynapseProgram

_MOST_STEPS = 1000


def set_delay_width(model: Model, width: float | None) -> Model:
    """Smooth the gradient of every delay in `model` by a Gaussian of `width` ms.

    A wide one finds a better delay from further off, and a narrow one places it finely. The forward
    pass is on whole steps at any width. None goes back to one step, and 0 to no smoothing.
    """
    layers = layers_with_delays(check_layer("model", model))
    if not layers:
        raise ValueError(f"{model.name} has no learned delays to set a width for")
    checked = None if width is None else checked_width(layers, width)
    for layer in layers:
        layer.attrs["delay_width"] = checked
    return model


def layers_with_delays(model: Model) -> list[Model]:
    def learns_delays(program: Any) -> bool:
        kinds = program.quantities.values() if isinstance(program, SynapseProgram) else ()
        return any(isinstance(kind, Delay) and kind.learned for kind in kinds)

    return [node for node in model.walk() if learns_delays(program_of(node))]


def checked_width(layers: list[Model], width: float) -> float:
    width = checks.non_negative("delay_width", width)
    for dt in {program_of(layer).dt for layer in layers}:
        if width > _MOST_STEPS * dt:
            raise ValueError(
                f"delay_width must be at most {_MOST_STEPS} steps of {dt:g} ms; got {width:g} ms"
            )
    return width
