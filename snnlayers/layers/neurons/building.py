"""Building a layer of neurons, and starting its settings."""

from collections.abc import Iterable
from typing import Any

from thinc.api import Model

from ... import checks, core
from ...bridge.adapter import own_layer, read_input
from ...bridge.models.structure import program_of
from ...bridge.values import start_value
from ...core.neurons.leaky import RISE_NEEDS_TAU_SYN
from ...core.neurons.own import UserDynamics
from ...core.quantities import Duration, Offset
from ...programs.ensembles import NeuronKind, NeuronProgram

_OPTIONAL = ("tau_syn", "tau_rise")


def neuron_layer(
    factory: str,
    dynamics: core.Dynamics,
    settings: dict[str, Any],
    learn: str | Iterable[str],
    dt: float | None,
) -> Model:
    """Neurons alone, as wide as their input. An optional setting is left out by being None."""
    settings = {k: v for k, v in settings.items() if v is not None or k not in _OPTIONAL}
    step = checks.positive("dt", 1.0 if dt is None else dt)
    kinds = dynamics.describe_settings(step)
    if not isinstance(dynamics, UserDynamics) and settings.keys() & _OPTIONAL == {"tau_rise"}:
        raise ValueError(RISE_NEEDS_TAU_SYN)
    learnable = [name for name in settings if not isinstance(kinds[name], Duration)]
    asked = [learn] if isinstance(learn, str) else learn
    learned = sorted({checks.one_of("learn", name, learnable) for name in asked})
    neuron = NeuronKind(dynamics, tuple(settings), tuple(learned))
    program = NeuronProgram(neuron=neuron, dt=step)
    dims: dict[str, int | None] = {"nO": None, "nI": None}
    layer = own_layer(factory, program, init=init, dims=dims, fixed=settings)
    layer.attrs["has_own_dt"] = dt is not None
    return layer


def init(model: Model, X: Any = None, Y: Any = None) -> None:
    sizes = [len(value) for value in model.attrs["fixed"].values() if value.ndim]
    width = model.maybe_get_dim("nI") or model.maybe_get_dim("nO") or next(iter(sizes), None)
    if X is not None:
        width = program_of(model).width(read_input(model, X).data.shape)
    if width is not None:
        model.set_dim("nI", width)
        model.set_dim("nO", width)
    elif model.param_names:
        raise ValueError(f"{model.name} needs a sample X to size the settings that it learns")
    init_settings(model)


def init_settings(model: Model) -> None:
    """Check the settings against the layer's sizes, and start the learned ones."""
    for name, kind in program_of(model).quantities.items():
        if isinstance(kind, Offset | Duration):
            start_value(model, name, model.attrs["fixed"][name])
