"""Building a layer of neurons, and starting its settings."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from thinc.api import Model

from ... import checks, core
from ...arrays import as_numbers
from ...bridge.adapter import own_layer, read_input
from ...bridge.models.structure import program_of
from ...bridge.values import settings_by_neuron, shape_of, start_value
from ...core.neurons.leaky import RISE_NEEDS_TAU_SYN
from ...core.neurons.own import UserDynamics
from ...core.quantities import Duration, Offset, Scale
from ...programs.ensembles import NeuronKind, NeuronProgram

_OPTIONAL = ("tau_syn", "tau_rise")


Names: TypeAlias = str | Sequence[str]
Ranges: TypeAlias = Mapping[str, Sequence[float]] | None


class Learning(NamedTuple):
    """The arguments of `LIF` that say how settings are trained."""

    learn: Names
    shared: Names = ()
    ranges: Ranges = None
    draw: Names = ()


def neuron_layer(
    factory: str,
    dynamics: core.Dynamics,
    settings: dict[str, Any],
    learning: Learning,
    dt: float | None,
) -> Model:
    """Neurons alone, as wide as their input. An optional setting is left out by being None."""
    settings = {k: v for k, v in settings.items() if v is not None or k not in _OPTIONAL}
    step = checks.positive("dt", 1.0 if dt is None else dt)
    if not isinstance(dynamics, UserDynamics) and settings.keys() & _OPTIONAL == {"tau_rise"}:
        raise ValueError(RISE_NEEDS_TAU_SYN)
    neuron, settings = neuron_kind(dynamics, settings, learning, step)
    program = NeuronProgram(neuron=neuron, dt=step)
    dims: dict[str, int | None] = {"nO": None, "nI": None}
    layer = own_layer(factory, program, init=init, dims=dims, fixed=settings)
    layer.attrs["has_own_dt"] = dt is not None
    return layer


def neuron_kind(
    dynamics: core.Dynamics, settings: dict[str, Any], learning: Learning, dt: float
) -> tuple[NeuronKind, dict[str, Any]]:
    """It, and the `settings`. Until it is drawn, one that is to be stands within its range."""
    kinds = dynamics.describe_settings(checks.positive("dt", dt))
    learnable = [name for name in settings if not isinstance(kinds[name], Duration)]
    learned = _names("learn", learning.learn, learnable)
    shared = _names("each name in shared", learning.shared, learned)
    ranges = tuple(checked_range(*entry, learned) for entry in dict(learning.ranges or {}).items())
    for name, low, _ in ranges:
        if isinstance(kinds[name], Scale) and low <= 0:
            raise ValueError(f"the range of {name} must lie above 0; got {low:g}")
    ranged = {name: ends for name, *ends in (*ranges, *getattr(dynamics, "ranges", ()))}
    drawn = _names("each name in draw", learning.draw, learned)
    for name in drawn:
        if not np.isfinite(ranged.get(name, np.inf)).all():
            raise ValueError(f"to draw {name}, give it a finite range in ranges")
    starts = {name: np.clip(settings[name], *ranged[name]) for name in drawn}
    return NeuronKind(dynamics, tuple(settings), learned, shared, ranges, drawn), settings | starts


def _names(argument: str, given: Names, allowed: Collection[str]) -> tuple[str, ...]:
    asked = [given] if isinstance(given, str) else given
    if asked and not allowed:
        raise ValueError(f"{argument} needs a setting that is in learn; got {given!r}")
    return tuple(sorted({checks.one_of(argument, name, allowed) for name in asked}))


def checked_range(name: str, ends: Any, allowed: Collection[str]) -> tuple[str, float, float]:
    _names("each name in ranges", name, allowed)
    if np.shape(ends) != (2,) or not as_numbers(ends, f"the range of {name}")[0] < ends[1]:
        raise ValueError(f"the range of {name} must be (low, high), with low < high; got {ends!r}")
    return name, float(ends[0]), float(ends[1])


def init(model: Model, X: Any = None, Y: Any = None) -> None:
    sizes = [len(value) for value in settings_by_neuron(model).values() if value.ndim]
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
            start = model.attrs["fixed"][name]
            if isinstance(kind, Offset) and kind.is_drawn:
                sizes: Any = shape_of(model, kind)
                start_value(model, name, np.random.uniform(kind.low, kind.high, sizes))
                model.attrs["fixed"][name] = start  # so the layer's description has no seed in it
            else:
                start_value(model, name, start)
