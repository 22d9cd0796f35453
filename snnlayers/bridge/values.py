"""Reading and writing a layer's numbers in the user's units."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from thinc.api import Model

from .. import checks
from ..arrays import Host
from ..core.quantities import Duration, Offset, Quantity, Statistic
from ..core.signals.slopes import slope_taps
from ..core.types import Values
from ..programs.layer import LayerParams
from .batches.host import aligned_copy
from .models.freezing import frozen_names
from .models.structure import check_layer, program_of, stock_kind


def get_value(layer: Model, name: str) -> Host:
    """A copy of `W`, `b`, `delay`, `tau_mem` or the like, exactly as the forward pass uses it."""
    kind, fixed = _quantity(layer, name), layer.attrs["fixed"]
    value = stored_value(layer, name) if _is_set(layer, name, kind) else fixed.get(name)
    if value is None:
        raise _uninitialized(layer, name)
    return np.array(program_of(layer).used(name, fixed | {name: value}), np.float32)


def stored_value(layer: Model, name: str) -> Any:
    """Without any rounding, mask or transform. What is learned is a Thinc parameter."""
    program = program_of(layer)
    if program is None or program.quantities[name].learned:
        return layer.get_param(name)
    return layer.attrs["fixed"][name]


def set_value(layer: Model, name: str, value: Any) -> None:
    """Set `W`, `b`, `delay`, `tau_mem` or the like. A scalar stands for every element.

    The layer need not be initialised yet. `initialize` starts from this value, and draws only those
    that were not given.
    """
    array, kind = write_value(layer, name, value), _quantity(layer, name)
    if not kind.is_setting or getattr(kind, "is_drawn", False):
        layer.attrs.setdefault("given", {})[name] = array


def write_value(layer: Model, name: str, value: Any) -> Host:
    """Store a value, as far as the layer's sizes are known, without counting it as given.

    Returns it as it was checked.
    """
    kind = _quantity(layer, name)
    array = kind.checked(name, value)
    shape = shape_of(layer, kind)
    _check_shape(name, array, kind.dims, shape)
    if kind.is_setting:
        layer.attrs["fixed"][name] = array  # also where a learned setting starts from
    if None not in shape and (kind.learned or not isinstance(kind, Offset | Duration)):
        checks.fits_in_memory(f"{name} of shape {shape}", 4 * math.prod(shape))  # type: ignore[arg-type]
        whole = aligned_copy(np.broadcast_to(array, shape))  # type: ignore[arg-type]
        if kind.learned:
            layer.set_param(name, whole)  # type: ignore[arg-type]
        else:
            layer.attrs["fixed"][name] = whole
    return array


def shape_of(layer: Model, kind: Quantity) -> tuple[int | None, ...]:
    return tuple(dim if isinstance(dim, int) else layer.maybe_get_dim(dim) for dim in kind.dims)


def start_value(layer: Model, name: str, default: Any) -> None:
    """Initialise a value: a frozen one stays, and one that was given comes before the `default`."""
    if not _is_held(layer, name):
        write_value(layer, name, layer.attrs.get("given", {}).get(name, default))


def is_given(layer: Model, name: str) -> bool:
    """Whether `start_value` would ignore its default."""
    return name in layer.attrs.get("given", {}) or _is_held(layer, name)


def keep_present_values(layer: Model) -> None:
    """Whatever a layer has before its first initialisation was given, if only by `set_param`."""
    if not has_all_values(layer):
        for name, kind in program_of(layer).quantities.items():
            if not kind.is_setting and _is_set(layer, name, kind):
                layer.attrs.setdefault("given", {}).setdefault(
                    name, stored_value(layer, name).copy()
                )


def has_all_values(layer: Model) -> bool:
    """Whether any one layer, its children aside, is ready to run."""
    if program_of(layer) is None:
        return all(layer.has_param(name) for name in layer.param_names)
    return all(_is_set(layer, *entry) for entry in program_of(layer).quantities.items())


def bin_width_of(model: Model) -> float | None:
    """The ms that a step of the model's data lasts, if `fit` or `save` was told."""
    for node in model.walk():
        inputs = node.attrs.get("inputs")
        width = inputs.get("bin_width") if isinstance(inputs, dict) else None
        if isinstance(width, int | float) and width > 0:
            return float(width)
    return None


def real_step(model: Model) -> float:
    """The ms that a step really lasts: the data's bin width if it is known, and else `dt`."""
    dt = get_dt(model)
    return bin_width_of(model) or dt


def get_dt(model: Model) -> float:
    """The step that a model's layers agree on."""
    programs = [(node.name, program_of(node)) for node in model.walk()]
    steps = {program.dt: name for name, program in programs if hasattr(program, "dt")}  # type: ignore[union-attr]
    if len(steps) > 1:
        found = " and ".join(f"dt={dt:g} in {name}" for dt, name in steps.items())
        raise ValueError(f"layers must agree on dt; got {found}. Use set_dt(model, dt)")
    return next(iter(steps), 1.0)


def read_params(
    layer: Model, is_train: bool, get: Callable[[Model, str], Any] = Model.get_param
) -> LayerParams:
    """Any layer's values, sorted by what may change them. `get` reads a parameter."""
    program, attrs = program_of(layer), layer.attrs
    trained: Values = {}
    statistics: Values = {}
    fixed: Values = {}
    if program is None:
        trained = {name: get(layer, name) for name in layer.param_names}
    else:
        for name, kind in program.quantities.items():
            try:
                if kind.learned:
                    (statistics if isinstance(kind, Statistic) else trained)[name] = get(
                        layer, name
                    )
                else:
                    fixed[name] = _read_fixed(layer, name, kind)
            except KeyError:
                raise _uninitialized(layer, name) from None
    for name in frozen_names(layer):
        if layer.has_param(name):
            is_statistic = program and isinstance(program.quantities[name], Statistic)
            fixed[name] = (statistics if is_statistic else trained).pop(name)
    taps = delay_taps(layer)
    if not is_train:
        return LayerParams(trained, statistics, fixed, delay_taps=taps)
    penalty = np.asarray(attrs["rate_penalty"], np.float32) if attrs.get("rate_penalty") else None
    return LayerParams(trained, statistics, fixed, dropout_rate(layer), penalty, taps)


def delay_taps(layer: Model) -> Host | None:
    """The slope for its delays' gradient, unless that is the default. `fit` sets one each epoch."""
    attrs = layer.attrs
    if "narrowed_taps" in attrs or attrs.get("delay_width") is None:
        return attrs.get("narrowed_taps")
    return slope_taps(attrs["delay_width"] / program_of(layer).dt)


def dropout_rate(layer: Model) -> Host | None:
    """That of its output. A layer that is neither ours nor Thinc's `Dropout` applies its own."""
    if not (rate := layer.attrs.get("dropout_rate")):
        return None
    if program_of(layer) or (stock_kind(layer) == "dropout" and layer.attrs["is_enabled"]):
        return np.asarray(checks.fraction("dropout_rate", rate), np.float32)
    return None


def trained_names(layer: Model) -> list[str]:
    """The parameters that get a gradient."""
    kinds, frozen = program_of(layer).quantities if program_of(layer) else {}, frozen_names(layer)
    return [
        name
        for name in layer.param_names
        if name not in frozen and not isinstance(kinds.get(name), Statistic)
    ]


def _read_fixed(layer: Model, name: str, kind: Quantity) -> Host | None:
    if layer.has_param(name):
        raise ValueError(
            f"{layer.name} does not learn {name}, so set it with set_value, not set_param"
        )
    value = layer.attrs["fixed"][name]
    # No refractory period has no cost.
    return None if isinstance(kind, Duration) and not np.count_nonzero(value) else value


def check_settings(layer: Model, width: int) -> None:
    """Neurons that were never initialised take their number from each input."""
    for name, value in settings_by_neuron(layer).items():
        _check_shape(name, value, ("nO",), (width,))


def settings_by_neuron(layer: Model) -> Values:
    shared = program_of(layer).neuron.shared
    return {name: value for name, value in layer.attrs["fixed"].items() if name not in shared}


def _is_held(layer: Model, name: str) -> bool:
    return name in frozen_names(layer) and bool(layer.has_param(name))


def _is_set(layer: Model, name: str, kind: Quantity) -> bool:
    return bool(layer.has_param(name)) if kind.learned else name in layer.attrs["fixed"]


def _quantity(layer: Model, name: str) -> Quantity:
    if program_of(check_layer("layer", layer)) is None:
        raise ValueError(f"layer must be one of snnlayers' own layers; got {layer.name!r}")
    quantities = program_of(layer).quantities
    return quantities[checks.one_of("name", name, quantities)]


def _check_shape(
    name: str, array: Host, dims: tuple[str | int, ...], shape: tuple[int | None, ...]
) -> None:
    fits = array.ndim == len(shape) and all(
        size in (None, given) for size, given in zip(shape, array.shape, strict=True)
    )
    if array.ndim and not fits:
        sizes = ", ".join(
            f"{dim}={size}" if size not in (None, dim) else str(dim)
            for dim, size in zip(dims, shape, strict=True)
        )
        raise ValueError(f"{name} must be a scalar or have shape ({sizes}); got {array.shape}")


def _uninitialized(layer: Model, name: str) -> ValueError:
    return ValueError(f"{layer.name} has no {name} yet; call initialize(X=...) on the model first")
