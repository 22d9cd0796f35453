"""The training loop."""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import numpy as np
from thinc.api import Adam, Model, Optimizer
from tqdm import tqdm

from .. import checks
from ..bridge.sequences import unpack
from ..bridge.values import get_dt
from . import losses
from .batches import Examples
from .evaluate import score
from .health import Health
from .preparing import initialize_if_needed
from .progress import progress_bar
from .schedules import Schedule, as_schedule
from .team import Team


@dataclass
class History:
    """One figure per epoch. Accuracies stay empty in regression, as `valid_*` do without data."""

    loss: list[float] = field(default_factory=list)
    accuracy: list[float] = field(default_factory=list)
    valid_loss: list[float] = field(default_factory=list)
    valid_accuracy: list[float] = field(default_factory=list)
    firing_rates: dict[str, list[float]] = field(default_factory=dict)
    """Spikes per neuron and step on a sample of the training data, by layer."""
    best_epoch: int | None = None
    """The index of the epoch that did best on the validation data."""


def fit(
    model: Model,
    train: Any,
    *,
    valid: Any = None,
    epochs: int = 10,
    batch_size: int = 64,
    optimizer: Optimizer | None = None,
    loss: str | losses.Loss | None = None,
    schedule: str | Schedule | None = None,
    keep_best: bool = True,
    progress: bool = True,
) -> History:
    """Train `model` on `(X, labels or targets)`, first initialising the layers that need it.

    Args:
        valid: A pair like `train`, scored after each epoch.
        optimizer: `Adam(5e-3)` if left out. Its own schedules advance at every batch.
        loss: "cross_entropy", "mse", a Thinc loss, or any `(outputs, targets) -> (gradient, loss)`.
            By default it is the cross-entropy for labels and rows of probabilities, else "mse".
            After a `FirstSpikeReadout`, classes get "first_spike".
        schedule: Scales the learning rate over the run: "cosine", "one_cycle", or a function from
            the share of training that is done to a factor.
        keep_best: With `valid`, end on the weights of the epoch with the best accuracy there. Ties,
            and regression, go by the loss.
        progress: Show a progress bar.
    """
    epochs, batch_size = checks.count("epochs", epochs), checks.count("batch_size", batch_size)
    examples = Examples(train, "train")
    held_out = None if valid is None else Examples(valid, "valid")
    own_loss = losses.own_loss(model)
    has_classes = own_loss != "bernoulli" and _are_classes(examples.targets)
    classifies = loss == "cross_entropy" or (has_classes and loss != "mse")
    usual = (own_loss or "cross_entropy") if classifies or own_loss == "bernoulli" else "mse"
    get_loss = losses.as_loss(loss or usual)
    accuracy = losses.as_metric("accuracy", model) if classifies else None
    metrics = [lambda *pair: get_loss(*pair)[1], *filter(None, [accuracy])]
    get_dt(model)
    trainer = _Trainer(
        model,
        optimizer or Adam(5e-3),
        get_loss,
        as_schedule(schedule),
        accuracy,
        Team(model),
        Health(model),
    )
    initialize_if_needed(model, examples, batch_size)

    history, best_rank, best_params = History(), (-math.inf, -math.inf), None
    sizes = trainer.team.batch_sizes(len(examples), batch_size)
    with progress_bar(epochs * len(sizes), progress) as bar:
        for epoch in range(epochs):
            bar.set_description(f"epoch {epoch + 1}/{epochs}", refresh=False)
            figures = trainer.run_epoch(examples, sizes, epoch, epochs, bar)
            if held_out is not None:
                scores = score(model, held_out, metrics, batch_size)
                figures |= dict(zip(("valid_loss", "valid_accuracy"), scores, strict=False))
                rank = figures.get("valid_accuracy", 0.0), -figures["valid_loss"]
                if rank > best_rank:
                    history.best_epoch, best_rank, best_params = epoch, rank, _copy_params(model)
            for name, figure in figures.items():
                getattr(history, name).append(figure)
            shown = {name: f"{figure:.3f}" for name, figure in figures.items()}
            if rates := trainer.health.check_firing(examples.sample(batch_size)[0]):
                shown["firing"] = "/".join(f"{rate:.1%}" for rate in rates.values())
            for name, rate in rates.items():
                history.firing_rates.setdefault(name, []).append(rate)
            bar.set_postfix(shown, False)
    if keep_best and best_params is not None:
        for node, name, value in best_params:
            node.set_param(name, value)
    return history


@dataclass
class _Trainer:
    model: Model
    optimizer: Optimizer
    get_loss: losses.Loss
    schedule: Schedule
    accuracy: losses.Metric | None
    team: Team
    health: Health

    def run_epoch(
        self, examples: Examples, sizes: list[int], epoch: int, epochs: int, bar: tqdm
    ) -> dict[str, float]:
        totals = dict.fromkeys(["loss", "accuracy"] if self.accuracy else ["loss"], 0.0)
        for index, (X, targets) in enumerate(examples.batches(sizes, shuffle=True)):
            outputs, backprop = self.model.begin_update(X)
            gradient, loss = self.get_loss(outputs, targets)
            if not math.isfinite(loss):
                cause = self.health.find_nan(X)
                raise FloatingPointError(f"the loss is {loss} in epoch {epoch + 1}: {cause}")
            totals["loss"] += float(loss) * len(X)
            if self.accuracy:
                totals["accuracy"] += self.accuracy(outputs, targets) * len(X)
            share = self.team.share(len(X))
            backprop(
                gradient if share == 1 else jax.tree.map(partial(np.multiply, share), gradient)
            )
            self.health.check_gradients()
            self._update(self.schedule((epoch + index / len(sizes)) / epochs))
            bar.update()
        means = self.team.mean([total / len(examples) for total in totals.values()], len(examples))
        return dict(zip(totals, means, strict=True))

    def _update(self, factor: float) -> None:
        rate = self.optimizer.learn_rate
        self.optimizer.learn_rate = rate * factor
        try:
            self.model.finish_update(self.optimizer)
        finally:
            self.optimizer.learn_rate = rate
        self.optimizer.step_schedules()


def _are_classes(targets: Any) -> bool:
    if losses.are_labels(targets):
        return True
    batch = unpack(targets)
    has_columns = batch.data.ndim > 1 and batch.data.shape[-1] > 1
    return has_columns and losses.are_probabilities(batch.valid_rows(batch.data))


def _copy_params(model: Model) -> list[tuple[Model, str, Any]]:
    return [(n, name, np.array(n.get_param(name))) for n in model.walk() for name in n.param_names]
