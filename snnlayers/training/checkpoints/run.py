"""Where a training run stands."""

import math
from typing import Any

import numpy as np
from thinc.api import Model

from ...bridge.updates import framework_shims
from ..history import History


class Run:
    def __init__(self, model: Model, history: History) -> None:
        self.model, self.history, self.has_stopped = model, history, False
        self.best_rank = [-math.inf, -math.inf]
        self.best: list[dict[str, Any]] = []
        self._best_of_shims: list[bytes] = []

    def offer(self, epoch: int, rank: list[float]) -> None:
        """Keep the weights if this epoch ranks above all before it."""
        if rank > self.best_rank:
            self.history.best_epoch, self.best_rank = epoch, rank
            self.best = parameters_of(self.model)
            self._best_of_shims = [shim.to_bytes() for shim in self._shims()]

    def restore_best(self) -> None:
        for node, params in zip(self.model.walk(), self.best, strict=False):
            for name, value in params.items():
                node.set_param(name, np.array(value))  # type: ignore[arg-type]
        for shim, weights in zip(self._shims(), self._best_of_shims, strict=False):
            shim.from_bytes(weights)

    def _shims(self) -> list[Any]:
        return [shim for node in self.model.walk() for shim in framework_shims(node)]


def parameters_of(model: Model) -> list[dict[str, Any]]:
    return [{p: np.array(node.get_param(p)) for p in node.param_names} for node in model.walk()]
