"""The optimizer's step for the values that it must not be given as they are, such as delays."""

from typing import Any

import numpy as np
from thinc.api import Model, NumpyOps, Shim

from ..core.quantities import Quantity
from ..programs.base import LayerProgram
from .models.structure import program_of
from .thinc_internals import being_updated, forget_gradient

_OPS: Any = NumpyOps()


class OwnSteps(Shim):
    """`finish_update` calls a layer's shims with the optimizer, before it turns to parameters.

    This one steps those values, and takes their gradients away so that they are not stepped twice.
    """

    def __init__(self) -> None:
        super().__init__(None)

    def finish_update(self, optimizer: Any) -> None:
        layer = being_updated()
        for name, kind in program_of(layer).quantities.items():
            if kind.has_own_step and layer.has_grad(name):
                layer.set_param(name, _step(optimizer, layer, name, kind))
                forget_gradient(layer, name)

    def to_device(self, device_type: str, device_id: int) -> None:
        """It holds nothing."""

    def to_bytes(self) -> bytes:
        return b""

    def from_bytes(self, data: Any) -> "OwnSteps":
        return self


def attach_steps(layer: Model, program: LayerProgram) -> None:
    needs_them = any(kind.has_own_step for kind in program.quantities.values())
    layer.shims[:] = [OwnSteps()] if needs_them else []


def framework_shims(layer: Model) -> list[Shim]:
    """Those that hold another framework's model."""
    return [shim for shim in layer.shims if not isinstance(shim, OwnSteps)]


def _step(optimizer: Any, layer: Model, name: str, kind: Quantity) -> Any:
    key, value = (layer.id, name), np.asarray(layer.get_param(name), np.float32)
    averages = getattr(optimizer, "averages", None)
    if averages is not None:
        optimizer.averages = None  # it would average the moves, which `use_params` would then set
    try:
        moved, _ = optimizer(key, *kind.for_optimizer(value, layer.get_grad(name)))
    finally:
        if averages is not None:
            optimizer.averages = averages
    value = kind.after_step(value, moved)
    if averages is not None:
        if averages.get(key) is None:
            averages[key] = value.copy()
        _OPS.update_averages(averages[key], value, optimizer.nr_update[key])
    return value
