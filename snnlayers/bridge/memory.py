"""Refusing a model that could not be trained in the memory that this process may use."""

import math
from collections.abc import Callable
from weakref import WeakKeyDictionary

from thinc.api import Model

from .. import checks
from ..arrays import Host
from ..core.quantities import Delay
from .models.structure import program_of
from .thinc_internals import being_initialized
from .values import shape_of

# Peaks measured over a training step, with Adam's moments and averages.
_BYTES_PER_VALUE, _BYTES_PER_DELAY = 56, 120
_BYTES_PER_STEP_AND_NEURON = 8
_WORTH_COUNTING = 2**24  # bytes

_held: WeakKeyDictionary[Callable, tuple[int, int, int]] = WeakKeyDictionary()
"""For each large pass whose backprop is alive: its layer, and the bytes of values and signals."""


def check_size(layer: Model) -> None:
    """Refuse a layer about to be drawn, if it and the rest of its model are too large."""
    others = [node for node in (being_initialized() or layer).walk() if node.id != layer.id]
    sizes = [_measure(node) for node in (layer, *others)]
    what = f"the model around {layer.name}" if any(n for n, _ in sizes[1:]) else layer.name
    n_values, n_bytes = map(sum, zip(*sizes, strict=True))
    checks.fits_in_memory(f"training {what} with {n_values:,} values", n_bytes)


def check_room(layer: Model, x: Host) -> int:
    """The bytes that a training pass keeps, which must fit beside those of the layers before it."""
    n_signals = x.size
    if x.ndim == 3 and layer.has_dim("nO"):
        n_signals = x.shape[0] * x.shape[1] * layer.get_dim("nO")
    if (n_bytes := _BYTES_PER_STEP_AND_NEURON * n_signals) < _WORTH_COUNTING:
        return 0
    passes = [*list(_held.values()), (layer.id, _measure(layer)[1], n_bytes)]
    values = {layer_id: size for layer_id, size, _ in passes}
    total = sum(values.values()) + sum(size for _, _, size in passes) + 2 * n_bytes
    what = f"training {len(values)} layers up to {layer.name} on input of shape {x.shape}"
    checks.fits_in_memory(what, total, "use smaller batches")
    return n_bytes


def check_step(layers: list[Model], shape: tuple[int, ...]) -> None:
    """`check_room` for a whole model's training step, in which all layers keep their signals."""
    if len(shape) != 3:
        return
    ours = [layer for layer in layers if program_of(layer) is not None and layer.has_dim("nO")]
    signals = [_BYTES_PER_STEP_AND_NEURON * shape[0] * shape[1] * n.get_dim("nO") for n in ours]
    total = sum(_measure(layer)[1] for layer in layers) + sum(signals) + 2 * max(signals, default=0)
    what = f"training {len(ours)} layers on input of shape {shape}"
    checks.fits_in_memory(what, total, "use smaller batches")


def hold(backprop: Callable, layer: Model, n_bytes: int) -> None:
    """Count what `check_room` found for as long as `backprop` lives."""
    _held[backprop] = layer.id, _measure(layer)[1], n_bytes


def _measure(layer: Model) -> tuple[int, int]:
    """A layer's number of values, as far as its sizes are known, and the bytes to train them."""
    if program_of(layer) is None:
        count = sum(layer.get_param(p).size for p in layer.param_names if layer.has_param(p))
        return count, count * _BYTES_PER_VALUE
    count = n_bytes = 0
    for kind in program_of(layer).quantities.values():
        size = math.prod(size or 0 for size in shape_of(layer, kind))
        count += size
        n_bytes += size * (_BYTES_PER_DELAY if isinstance(kind, Delay) else _BYTES_PER_VALUE)
    return count, n_bytes
