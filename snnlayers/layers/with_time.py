from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from thinc.api import Model, registry

from ..bridge.borrowing import safe_to_keep
from ..bridge.host import Host
from ..bridge.sequences import Batch, unpack
from ..bridge.structure import check_layer


@registry.layers("snnlayers.with_time.v1")
def with_time(layer: Model) -> Model:
    """Apply a layer for (batch, features) to every valid step of a sequence."""
    check_layer("layer", layer)
    return Model(
        f"with_time({layer.name})",
        forward,
        init=init,
        layers=[layer],
        dims={name: layer.maybe_get_dim(name) for name in ("nO", "nI") if name in layer.dim_names},
    )


def forward(model: Model, X: Any, is_train: bool) -> tuple[Any, Callable]:
    if isinstance(X, jax.core.Tracer):
        return _forward_traced(model, X, is_train)
    batch = _read_sequences(X)
    rows = safe_to_keep(_as_rows(batch), batch.data) if is_train else _as_rows(batch)
    rows, backprop_rows = model.layers[0](rows, is_train)

    def backprop(dY: Any) -> Any:
        return batch.repack(batch.from_rows(backprop_rows(_as_rows(_read_sequences(dY)))))

    return batch.repack(batch.from_rows(rows)), backprop


def _forward_traced(model: Model, X: Any, is_train: bool) -> tuple[Any, Callable]:
    """Steps that are padding go through the layer too, and get no gradient."""
    _check_rank(X.shape)
    rows, backprop_rows = model.layers[0](X.reshape(-1, X.shape[2]).astype(np.float32), is_train)
    Y = rows.reshape(*X.shape[:2], rows.shape[1])
    return Y, lambda dY: backprop_rows(dY.reshape(rows.shape)).reshape(X.shape)


def init(model: Model, X: Any = None, Y: Any = None) -> None:
    layer = model.layers[0]
    if isinstance(Y, list) or getattr(Y, "ndim", 3) == 3:
        Y = None if Y is None else _as_rows(_read_sequences(Y))
    layer.initialize(X=None if X is None else _as_rows(_read_sequences(X)), Y=Y)
    for name in model.dim_names:
        if layer.has_dim(name):
            model.set_dim(name, layer.get_dim(name))


def _read_sequences(X: Any) -> Batch:
    batch = unpack(X)
    _check_rank(batch.data.shape)
    return batch


def _check_rank(shape: tuple[int, ...]) -> None:
    if len(shape) != 3:
        raise ValueError(f"with_time: the input must be (batch, time, features); got shape {shape}")


def _as_rows(batch: Batch) -> Host:
    """Thinc's own layers take only writable, C-ordered float32."""
    return np.require(batch.valid_rows(batch.data), np.float32, ["C", "W"])
