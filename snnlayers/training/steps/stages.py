"""Taking a step in stages, of which only the foreign ones go the plain way."""

import math
from functools import partial
from typing import Any

import jax
import numpy as np
from thinc.api import Model

from ...bridge.models.wrappers import without
from ...bridge.routes.jit import CompiledForward, Compiler
from ...bridge.routes.repeating import for_training_loop
from ...bridge.routes.running import Route
from ...bridge.routes.sharding import sharded_layers
from ...bridge.thinc_internals import forward_of
from ...bridge.updates import framework_shims
from ..health import Health
from ..process_group import ProcessGroup
from ..rates import RatesByName
from ..schedules import DEFAULT, Factors
from ..tasks.goal import Goal
from .optax_optimizer import is_optax
from .residence import Residence, clear_gradient, has_tied_arrays, write_param
from .slots import Slot
from .update_rules import update


class StagedSteps:
    """The model runs as under `jit`, the loss on the host, and a known optimizer compiled."""

    def __init__(
        self, model: Model, optimizer: Any, residence: Residence | None, goal: Goal, health: Health
    ) -> None:
        self.model, self.optimizer, self.residence = model, optimizer, residence
        self.goal, self.health, self.group = goal, health, ProcessGroup(model)
        self._compiler = Compiler(Route(pads_batch=False, is_private=True))

    def take(self, X: Any, targets: Any, factor: Factors, when: str) -> list[float]:
        """The loss and the metrics. A step that fails leaves no gradient behind."""
        try:
            figures = self._go_back(X, targets, when)
            self._update(factor)
        except BaseException:
            _clear_gradients(self.model)
            raise
        return figures

    def _go_back(self, X: Any, targets: Any, when: str) -> list[float]:
        twin = for_training_loop(self.model)  # anew, as a layer may have been timed or frozen since
        if sharded_layers(twin):
            outputs, backprop = twin.begin_update(X)
        else:
            outputs, backprop = self._compiler.run(
                twin, without(forward_of(twin), CompiledForward), X, True
            )
        gradient, loss = self.goal.loss(outputs, targets)
        if not math.isfinite(loss):
            raise FloatingPointError(f"the loss is {loss}{when}: {self.health.find_nan(X)}")
        figures = [
            float(loss),
            *(metric(outputs, targets) for metric in self.goal.metrics.values()),
        ]
        share = self.group.share(len(targets))
        backprop(gradient if share == 1 else jax.tree.map(partial(np.multiply, share), gradient))
        self.health.check_gradients()
        return figures

    def _update(self, factor: Factors) -> None:
        layers = list(self.model.walk())
        slots = [Slot(layer, name) for layer in layers for name in layer.grad_names]
        # A subclass, such as `profile` makes, may do more in its `finish_update`.
        needs_thinc = (
            type(self.model) is not Model
            or any(map(framework_shims, layers))
            or has_tied_arrays(layers)
        )
        if self.residence is not None and (is_optax(self.optimizer) or (slots and not needs_thinc)):
            return self._update_compiled(self.residence, slots, factor)
        rate = self.optimizer.learn_rate
        self.optimizer.learn_rate = rate * factor[DEFAULT]
        by_name: Any = RatesByName(
            self.optimizer, {name: rate * own for name, own in factor.items()}
        )
        try:
            self.model.finish_update(by_name if len(factor) > 1 else self.optimizer)
        finally:
            self.optimizer.learn_rate = rate
        self.optimizer.step_schedules()

    def _update_compiled(self, residence: Residence, slots: list[Slot], factor: Factors) -> None:
        """The weights are needed on the host, so only the optimizer's state stays on the device."""
        optimizer = residence.optimizer
        with residence.lock:
            if residence.values or optimizer.needs_reading(slots):
                residence.move_in([], slots)
            values = [layer.get_param(name) for layer, name in slots]
            gradients = [layer.get_grad(name) for layer, name in slots]
            fixed = optimizer.rule(slots), tuple([slot.kind for slot in slots])
            settings = optimizer.settings(slots, [factor])[0]
            values, state, _ = jax.block_until_ready(
                _update(*fixed, values, gradients, optimizer.state(slots), settings)
            )
            for (layer, name), value in zip(slots, values, strict=True):
                write_param(layer, name, value)
                clear_gradient(Slot(layer, name))
            optimizer.advance(slots, state, 1)


_update = jax.jit(update, static_argnums=(0, 1))


def _clear_gradients(model: Model) -> None:
    for node in model.walk():
        for name in node.grad_names:
            node.get_grad(name).fill(0)
