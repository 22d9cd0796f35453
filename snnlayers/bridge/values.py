"""Reading and writing a layer's numbers in the user's units."""

from dataclasses import replace
from typing import Any

import numpy as np
from thinc.api import Model

from .. import checks
from .host import Host, aligned_copy
from .quantities import Duration, Mask, Offset, Quantity, Scale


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
    """Set `W`, `b`, `delay`, `tau_mem` or the like. A scalar stands for every element."""
    kind = _quantity(layer, name)
    array = kind.checked(name, value)
    shape = tuple(layer.maybe_get_dim(dim) for dim in kind.dims)
    _check_shape(name, array, kind.dims, shape)
    is_setting, is_mask = isinstance(kind, Scale | Offset | Duration), isinstance(kind, Mask)
    if is_setting or is_mask:
        layer.attrs["fixed"][name] = array  # also where a learned setting starts from
    if None in shape and not (is_setting or is_mask):
        raise _uninitialized(layer, name)
    if None not in shape and (kind.learned or not is_setting):
        kind.write(layer, name, aligned_copy(np.broadcast_to(array, shape)))  # type: ignore[arg-type]


def set_dt(model: Model, dt: float) -> Model:
    """Give every layer the step `dt`. All values stay as they are, times in ms."""
    dt = checks.positive("dt", dt)
    layers = [node for node in model.walk() if hasattr(node.attrs.get("program"), "dt")]
    programs = [replace(layer.attrs["program"], dt=dt) for layer in layers]  # any may refuse
    for layer, program in zip(layers, programs, strict=True):
        bias = layer.attrs["program"].quantities.get("b")
        if bias is not None and _is_set(layer, "b", bias):
            program.quantities["b"].write(layer, "b", bias.read(layer, "b"))
        layer.attrs["program"] = program
    return model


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


def _is_set(layer: Model, name: str, kind: Quantity) -> bool:
    return bool(layer.has_param(name)) if kind.learned else name in layer.attrs["fixed"]


def _quantity(layer: Model, name: str) -> Quantity:
    if "program" not in layer.attrs:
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
