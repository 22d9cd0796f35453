from collections.abc import Callable
from typing import Any

import numpy as np
from thinc.api import Model, registry

from ...arrays import Host
from ...bridge.batches.borrowing import safe_to_keep
from ...bridge.batches.sequences import Batch, unpack
from ...bridge.lowering.lower import Lowering, lowers
from ...bridge.models.structure import check_layer
from ...bridge.models.time_axis import check_runs_by_steps
from ...programs.layer import ModelProgram
from ...programs.nested import AtEachStep, check_is_sequence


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
    batch = _read_sequences(X)
    rows = safe_to_keep(_as_rows(batch), batch.data) if is_train else _as_rows(batch)
    rows, backprop_rows = model.layers[0](rows, is_train)

    def backprop(dY: Any) -> Any:
        return batch.repack(batch.from_rows(backprop_rows(_as_rows(_read_sequences(dY)))))

    return batch.repack(batch.from_rows(rows)), backprop


@lowers(forward)
def _lower(layer: Model, lowering: Lowering) -> ModelProgram:
    if lowering.unknown is not None:
        check_runs_by_steps(layer)
    return AtEachStep(parts=lowering.parts(layer))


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
    check_is_sequence(batch.data.shape)
    return batch


def _as_rows(batch: Batch) -> Host:
    """Thinc's own layers take only writable, C-ordered float32."""
    return np.require(batch.valid_rows(batch.data), np.float32, ["C", "W"])
