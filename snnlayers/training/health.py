"""Watching for layers that have stopped learning."""

import math
import warnings
from typing import Any

import numpy as np
from thinc.api import Model

from ..analysis.recording import are_saturated, spikes_per_step
from ..arrays import Host
from ..bridge.models.structure import program_of
from ..bridge.routes.side_channel import LayerCall, Observer
from ..timing.benchmark import untimed
from ..timing.names import name_layers

_EXPLODED = 1e5


class TrainingWarning(UserWarning):
    """A layer has gone silent or saturated, or its gradient has exploded."""


class Health:
    """Each trouble is reported once for each layer."""

    def __init__(self, model: Model) -> None:
        self.model, self.names = model, name_layers(model)
        self.layers = list(model.walk(order="dfs_post"))
        self._reported: set[tuple[int, str]] = set()

    def check_firing(self, X: Any) -> dict[str, float]:
        """Each spiking layer's spikes per neuron and step."""
        means: dict[str, float] = {}
        if not any(getattr(program_of(layer), "fires", False) for layer in self.layers):
            return means
        for call in self._calls(X):
            if getattr(program_of(call.layer), "fires", False):
                rates = spikes_per_step(call.batch, call.output)
                means[self.names[call.layer.id]] = float(rates.mean())
                if not rates.any():
                    self._warn(
                        call.layer, "has gone silent", "lower the learning rate or the threshold"
                    )
                elif are_saturated(call.layer, rates).all():
                    self._warn(
                        call.layer, "is wholly saturated", "lower the learning rate or the input"
                    )
        return means

    def check_gradients(self) -> None:
        """Backprop runs from the last layer, so the trouble begins in the last one that has it."""
        layers, norms = [], []
        for layer in reversed(self.layers):
            for gradient in map(layer.get_grad, layer.grad_names):
                layers.append(layer)
                norms.append(math.sqrt(float(np.vdot(gradient, gradient))))
                if not math.isfinite(norms[-1]) and not np.isfinite(gradient).all():
                    raise FloatingPointError(
                        f"the gradient of {self.names[layer.id]!r} is NaN or infinite"
                    )
        self.check_norms(layers[::-1], np.array([norms[::-1]]))

    def check_norms(self, layers: list[Model], norms: Host) -> None:
        """`norms` has a row for each step, and a column for a parameter of each of the `layers`."""
        if norms.max(initial=0) > _EXPLODED:
            largest = norms.max(axis=0)
            last = np.flatnonzero(largest > _EXPLODED)[-1]
            advice = (
                f"its norm is {largest[last]:.0e}; try a steeper surrogate, or a shorter sequence"
            )
            self._warn(layers[last], "has a gradient that explodes", advice)

    def find_nan(self, X: Any) -> str:
        """Say where a NaN begins."""
        for layer in self.layers:
            for name in layer.param_names:
                if not np.isfinite(np.asarray(layer.get_param(name))).all():
                    return (
                        f"{name} of {self.names[layer.id]!r} has diverged; lower the learning rate"
                    )
        for call in self._calls(X):
            if not np.isfinite(call.output).all():
                cause = "its voltage has diverged"
                if not np.isfinite(call.batch.data).all():
                    cause = "its input holds NaN or infinity"
                return f"{self.names[call.layer.id]!r} gives NaN, as {cause}"
        return "the input or the targets hold NaN or infinity"

    def _calls(self, X: Any) -> list[LayerCall]:
        observer = Observer()
        with observer.opened():
            untimed(self.model).predict(X)
        return observer.calls

    def _warn(self, layer: Model, trouble: str, advice: str) -> None:
        if (layer.id, trouble) not in self._reported:
            self._reported.add((layer.id, trouble))
            message = f"{self.names[layer.id]!r} {trouble}: {advice}"
            warnings.warn(message, TrainingWarning, stacklevel=4)
