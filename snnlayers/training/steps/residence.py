"""Weights and optimizer state that stay on the device from step to step."""

import threading
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from jax import Array
from thinc.api import Model

from ...arrays import Host
from ...bridge.batches.host import aligned_copy
from ...bridge.routes.placement import Placement
from ...bridge.thinc_internals import forget_gradient, param_store
from ...bridge.tripwire import Tripwire
from ...bridge.values import read_params, trained_names
from ...programs.layer import LayerParams
from .optax_optimizer import OptaxOptimizer
from .slots import Slot
from .thinc_optimizer import ThincOptimizer


class Residence:
    """They are written back just before anyone reads the model or the optimizer."""

    def __init__(self, optimizer: ThincOptimizer | OptaxOptimizer, placement: Placement) -> None:
        self.optimizer, self.placement = optimizer, placement
        self.lock = threading.RLock()
        self.values: dict[tuple[int, str], Array] = {}
        self._layers: dict[int, Model] = {}
        self._fixed: dict[tuple[int, str], tuple[Host, Array]] = {}
        self._tripwire = Tripwire(self.move_out)

    def holds(self, layers: list[Model]) -> bool:
        return all(layer.id in self._layers for layer in layers)

    def move_in(self, layers: list[Model], slots: list[Slot]) -> None:
        self.move_out()
        self.placement.agree_on_weights(layers)
        self.optimizer.read(slots, self._put)
        self.values = {
            (layer.id, name): self._put(layer.get_param(name))
            for layer in layers
            for name in layer.param_names
        }
        self._layers = {layer.id: layer for layer in layers}
        for store, names in (param_store(layer) for layer in layers if layer.param_names):
            self._tripwire.arm(store, names)
        for owner, attributes in self.optimizer.watched():
            self._tripwire.arm(owner, attributes)

    def move_out(self) -> None:
        with self.lock:
            self._tripwire.disarm()
            for (number, name), value in self.values.items():
                write_param(self._layers[number], name, value)
            for layer in self._layers.values():
                for name in set(trained_names(layer)) - set(layer.grad_names):
                    clear_gradient(Slot(layer, name))
            self.optimizer.write_back()
            self.values, self._layers, self._fixed = {}, {}, {}

    def read_params(self, layer: Model) -> LayerParams:
        """Settings, masks and freezing may have changed since the last step, and are read anew."""
        params = read_params(layer, True, lambda layer, name: self.values[layer.id, name])
        for name, value in params.fixed.items():
            if isinstance(value, np.ndarray):
                source, placed = self._fixed.get((layer.id, name), (None, None))
                if source is not value:
                    source, placed = self._fixed[layer.id, name] = value, self._put(value)
                params.fixed[name] = placed
        return params

    def _put(self, value: Any) -> Array:
        """A copy, as JAX may share a NumPy array's memory."""
        return self.placement.put(aligned_copy(value, jax.dtypes.canonicalize_dtype(value.dtype)))


def write_param(layer: Model, name: str, value: Array) -> None:
    """In place, as Thinc's optimizers do it, so that whoever holds the array sees the change."""
    present: Any = layer.get_param(name)
    if present.flags.writeable:
        np.copyto(present, value, "unsafe")
    else:
        layer.set_param(name, np.array(value))  # type: ignore[arg-type]


def clear_gradient(slot: Slot) -> None:
    """Leave it as `finish_update` does."""
    layer, name = slot
    if slot.kind.has_own_step:
        forget_gradient(layer, name)
    else:
        layer.set_grad(name, np.zeros(layer.get_param(name).shape, np.float32))  # type: ignore[arg-type]


def has_tied_arrays(layers: Iterable[Model]) -> bool:
    """Two parameters that are one array are tied only by an optimizer that works in place."""
    arrays = [layer.get_param(name) for layer in layers for name in layer.param_names]
    starts = [np.asarray(array).ctypes.data for array in arrays if array.size]
    return len(set(starts)) < len(starts)
