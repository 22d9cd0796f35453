"""`fit`'s step, for a loop of one's own."""

from dataclasses import replace
from typing import Any

from thinc.api import Model

from ..bridge.models.structure import check_layer
from .schedules import DEFAULT
from .steps.optax_optimizer import check_optimizer
from .steps.stepper import Stepper
from .tasks.batches import Examples
from .tasks.goal import prepare
from .tasks.losses import Loss
from .tasks.objectives import known_loss
from .tasks.preparing import adapt, check_trainable, class_names_of


class Trainer:
    """Takes `fit`'s compiled step on one batch at a time.

    >>> trainer = Trainer(model, Adam(5e-3))
    >>> for X, labels in batches:
    ...     loss = trainer.step(X, labels)

    The weights stay on the device, yet the model and the optimizer always read as current. Reading
    them costs a copy each way, so it is best not done at every step.

    Args:
        optimizer: One of Thinc's, whose schedules advance at every step, or one of optax's.
        loss: As in `fit`. By default the model's last layer and the first batch's targets decide.
        class_weights, ignore_label: As in `fit`, but for "balanced".
    """

    def __init__(
        self,
        model: Model,
        optimizer: Any,
        loss: str | Loss | None = None,
        *,
        class_weights: Any = None,
        ignore_label: Any = None,
    ) -> None:
        self.model, self.optimizer = check_layer("model", model), check_optimizer(optimizer)
        known_loss(loss)
        if isinstance(class_weights, str):
            raise ValueError("a Trainer sees one batch at a time, so give class_weights as numbers")
        self._loss, self._class_weights, self._ignore_label = loss, class_weights, ignore_label
        self._stepper: Stepper | None = None
        self._names: list[str] | None = None
        self._wants_floats = False

    def step(self, X: Any, targets: Any) -> float:
        """Train on one batch, and give its loss. The first initialises the layers that need it."""
        batch = Examples((X, targets), "the batch", self._ignore_label)
        if self._stepper is None:
            self._stepper = self._prepare(batch)
        elif batch.names is not None:
            adapt(self.model, [batch], self._names)
        batch.wants_floats = self._wants_floats
        return float(self._stepper.take(*batch.whole(), [{DEFAULT: 1.0}])[0, 0])

    def _prepare(self, batch: Examples) -> Stepper:
        check_trainable(self.model)
        goal = prepare(self.model, [batch], len(batch), self._loss, None, self._class_weights)
        self._names, self._wants_floats = class_names_of(self.model), batch.wants_floats
        return Stepper(self.model, self.optimizer, replace(goal, metrics={}), pads_batch=True)
