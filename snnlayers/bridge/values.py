"""Reading and writing a layer's numbers in the user's units."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from thinc.api import Model

from .. import checks
from .host import Host, aligned_copy
from .quantities import Duration, Mask, Offset, Quantity, Scale
from .structure import check_layer


def get_value(layer: Model, name: str) -> Host:
    """A copy of `W`, `b`, `delay`, `tau_mem` or the like, exactly as the forward pass uses it."""
    kind = _quantity(layer, name)
    if not _is_set(layer, name, kind):
        if name not in layer.attrs["fixed"]:
            raise _uninitialized(layer, name)
        kind = replace(kind, learned=False)
    values = layer.attrs["fixed"] | {name: kind.read(layer, name)}
    return np.array(layer.attrs["program"].effective(values)[name], np.float32)


def set_value(layer: Model, name: str, value: Any) -> None:
    """Set `W`, `b`, `delay`, `tau_mem` or the like. A scalar stands for every element.

    The layer need not be initialised yet. `initialize` starts from this value, and draws only those
    that were not given.
    """
    array = write_value(layer, name, value)
    if not _is_setting(_quantity(layer, name)):
        layer.attrs.setdefault("given", {})[name] = array


def write_value(layer: Model, name: str, value: Any) -> Host:
    """Store a value, as far as the layer's sizes are known, without counting it as given.

    Returns it as it was checked.
    """
    kind = _quantity(layer, name)
    array = kind.checked(name, value)
    shape = tuple(layer.maybe_get_dim(dim) for dim in kind.dims)
    _check_shape(name, array, kind.dims, shape)
    if _is_setting(kind):
        layer.attrs["fixed"][name] = array  # also where a learned setting starts from
    if None not in shape and (kind.learned or not isinstance(kind, Scale | Offset | Duration)):
        kind.write(layer, name, aligned_copy(np.broadcast_to(array, shape)))  # type: ignore[arg-type]
    return array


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
        for name, kind in layer.attrs["program"].quantities.items():
            if not _is_setting(kind) and _is_set(layer, name, kind):
                layer.attrs.setdefault("given", {}).setdefault(name, kind.read(layer, name).copy())


def has_all_values(layer: Model) -> bool:
    """Whether any one layer, its children aside, is ready to run."""
    if "program" not in layer.attrs:
        return all(layer.has_param(name) for name in layer.param_names)
    return all(_is_set(layer, *entry) for entry in layer.attrs["program"].quantities.items())


def frozen_names(layer: Model) -> Sequence[str]:
    return layer.attrs.get("frozen", ())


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
    programs = [(node.name, node.attrs.get("program")) for node in model.walk()]
    steps = {program.dt: name for name, program in programs if hasattr(program, "dt")}  # type: ignore[union-attr]
    if len(steps) > 1:
        found = " and ".join(f"dt={dt:g} in {name}" for dt, name in steps.items())
        raise ValueError(f"layers must agree on dt; got {found}. Use set_dt(model, dt)")
    return next(iter(steps), 1.0)


def read_values(layer: Model) -> dict[str, Host]:
    """All that the layer's program takes as `params`."""
    values = {}
    for name, kind in layer.attrs["program"].quantities.items():
        if not _is_set(layer, name, kind):
            raise _uninitialized(layer, name)
        if not isinstance(kind, Duration) or np.count_nonzero(layer.attrs["fixed"][name]):
            values[name] = kind.read(layer, name)  # so no refractory period has no cost
    return values


def check_settings(layer: Model, width: int) -> None:
    """Neurons that were never initialised take their number from each input."""
    for name, value in layer.attrs["fixed"].items():
        _check_shape(name, value, ("nO",), (width,))


def _is_setting(kind: Quantity) -> bool:
    """Whether it is an argument of the layer's factory, which initialisation never draws."""
    return isinstance(kind, Scale | Offset | Duration | Mask)


def _is_held(layer: Model, name: str) -> bool:
    return name in frozen_names(layer) and bool(layer.has_param(name))


def _is_set(layer: Model, name: str, kind: Quantity) -> bool:
    return bool(layer.has_param(name)) if kind.learned else name in layer.attrs["fixed"]


def _quantity(layer: Model, name: str) -> Quantity:
    if "program" not in check_layer("layer", layer).attrs:
        raise ValueError(f"layer must be one of snnlayers' own layers; got {layer.name!r}")
    quantities = layer.attrs["program"].quantities
    return quantities[checks.one_of("name", name, quantities)]


def _check_shape(
    name: str, array: Host, dims: tuple[str, ...], shape: tuple[int | None, ...]
) -> None:
    fits = array.ndim == len(shape) and all(
        size in (None, given) for size, given in zip(shape, array.shape, strict=True)
    )
    if array.ndim and not fits:
        sizes = ", ".join(
            f"{dim}={size}" if size else dim for dim, size in zip(dims, shape, strict=True)
        )
        raise ValueError(f"{name} must be a scalar or have shape ({sizes}); got {array.shape}")


def _uninitialized(layer: Model, name: str) -> ValueError:
    return ValueError(f"{layer.name} has no {name} yet; call initialize(X=...) on the model first")
