"""The training loop."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from thinc.api import Adam, Model

from .. import checks
from ..bridge.models.structure import check_layer, program_of
from ..bridge.routes.repeating import for_training_loop
from ..bridge.routes.sharding import as_compiled, spans_processes
from ..timing import log
from .checkpoints.identity import Identity
from .checkpoints.resuming import Checkpoint
from .checkpoints.run import Run
from .epochs import run_epoch
from .evaluate import predict_all, score
from .glm.fitting import prepare_glm
from .glm.run import fit_glm
from .glm.trials import is_glm, read_trials
from .history import History
from .process_group import ProcessGroup
from .progress import Progress
from .rates import LearnRates
from .schedules import Schedule, as_schedule
from .steps.optax_optimizer import check_optimizer
from .steps.stepper import Stepper
from .tasks.batches import Examples
from .tasks.goal import Goal, prepare
from .tasks.losses import Loss, Metric
from .tasks.preparing import check_trainable


def fit(
    model: Model,
    train: Any,
    *,
    valid: Any = None,
    epochs: int = 10,
    batch_size: int = 64,
    optimizer: Any = None,
    loss: str | Loss | None = None,
    metric: str | Metric | None = None,
    schedule: str | Schedule | None = None,
    learn_rates: Mapping[str, float] | None = None,
    augment: Callable[[Any], Any] | None = None,
    keep_best: bool = True,
    patience: int | None = None,
    callbacks: Sequence[Callable[[Model, History], Any]] = (),
    checkpoint: str | PathLike[str] | None = None,
    progress: bool = True,
) -> History:
    """Train `model` on `(X, labels or targets)`, first initialising the layers that need it.

    A `SpikeGLM` is solved to the maximum of its likelihood in one epoch, unless it is given an
    `optimizer`, a `schedule`, `learn_rates`, `augment` or another `loss`.

    Args:
        train: That pair, or a data set. Labels may be numbers from 0 or names, which the model
            keeps in `attrs["class_names"]`.
        valid: A pair like `train`, scored after each epoch.
        optimizer: One of Thinc's, `Adam(5e-3)` if left out, or one of optax's. Its own schedules
            advance at every batch.
        loss: "cross_entropy", "mse", "count", "rate", "peak", a Thinc loss, or any
            `(outputs, targets) -> (gradient, loss)`. By default the model's last layer and the
            targets decide, and `history.loss_name` says how. If they leave a doubt, it is an error.
        metric: As in `evaluate`. It then chooses the best epoch: the highest, unless it is "mse"
            or "cross_entropy". Without it the accuracy does. Ties, and regression, go by the loss.
        schedule: Scales the learning rate over the run: "cosine", "one_cycle", or a function from
            the share of training that is done to a factor.
        learn_rates: Rates for some kinds of parameter, as in `LearnRates`.
        augment: Changes each training batch's `X`.
        keep_best: With `valid`, end on the weights of the best epoch.
        patience: Stop after this many epochs without a better one.
        callbacks: Each is called with `(model, history)` after each epoch. Returning True stops.
        checkpoint: A file that is written after each epoch. If it exists, training goes on from it
            and ends as an unbroken run would. The file of another run is refused.
        progress: Show a progress bar and each epoch's scores.
    """
    check_layer("model", model)
    epochs, batch_size = checks.count("epochs", epochs), checks.count("batch_size", batch_size)
    if checks.optional_count("patience", patience) and valid is None:
        raise ValueError("patience needs valid, the data that tells which epoch is better")
    read = read_trials if is_glm(model) else Examples
    examples, held_out = read(train, "train"), None if valid is None else read(valid, "valid")
    sets = [examples] if held_out is None else [examples, held_out]
    if is_glm(model):
        prepare_glm(model, sets)
        asks_for_steps = optimizer is not None or any((schedule, learn_rates, augment))
        asks_for_steps |= loss not in (None, program_of(model).family)
        asks_for_steps |= checkpoint is not None and Path(checkpoint).exists()
        if not asks_for_steps and not spans_processes(model):
            return fit_glm(model, sets, metric, callbacks, progress)
    optimizer, factors = _optimizer_for(model, optimizer, learn_rates), as_schedule(schedule)
    check_trainable(model)

    with ExitStack() as stack:
        goal = prepare(model, sets, batch_size, loss, metric)
        stack.enter_context(log.own_table())
        stepper, group = Stepper(model, optimizer, goal, pads_batch=False), ProcessGroup(model)
        stack.callback(stepper.write_back)
        sizes = group.batch_sizes(len(examples), batch_size)
        run = Run(model, History(loss_name=goal.loss_name, metric_name=goal.metric_name))
        save = None
        if checkpoint is not None:
            plan = {"epochs": epochs, "batch_size": batch_size, "samples": len(examples)}
            options = {"loss": loss or goal.loss_name, "metric": metric, "patience": patience}
            options |= {"schedule": schedule, "augment": augment}  # type: ignore[dict-item]
            identity = Identity(model, stepper.optimizer, sets, plan, options)
            file = Checkpoint(Path(checkpoint), run, stepper.optimizer, identity)
            save = stack.enter_context(file.taken_up(len(sizes)))
        history = run.history
        bar = stack.enter_context(Progress(history, epochs, len(sizes), progress))
        while (epoch := len(history.loss)) < epochs and not run.has_stopped:
            factor_at = partial(_factor, factors, epoch, epochs)
            totals = run_epoch(
                stepper, examples, sizes, factor_at, augment, bar.tick, f" in epoch {epoch + 1}"
            )
            log.end_steps()
            means = group.mean((totals / len(examples)).tolist(), len(examples))
            figures = dict(zip(("loss", *goal.metrics), means, strict=True))
            if held_out is not None:
                scores = _validate(model, held_out, goal, batch_size)
                figures |= {f"valid_{name}": value for name, value in scores.items()}
                run.offer(epoch, goal.rank(scores))
            rates = stepper.health.check_firing(examples.sample(batch_size)[0])
            history.append(figures, rates)
            bar.end_epoch()
            asked_to_stop = [_is_true(callback(model, history)) for callback in callbacks]
            waited = epoch - (history.best_epoch or 0)
            run.has_stopped = any(asked_to_stop) or waited >= (patience or math.inf)
            if save is not None:
                save()
    if keep_best:
        run.restore_best()
    return history


def _optimizer_for(model: Model, optimizer: Any, learn_rates: Mapping[str, float] | None) -> Any:
    if optimizer is None:
        optimizer = Adam(5e-3, use_averages=False)  # nobody could ask for them
    check_optimizer(optimizer)
    if learn_rates or isinstance(optimizer, LearnRates):  # that one may be for a copy of the model
        return LearnRates(optimizer, model, learn_rates or {})
    return optimizer


def _factor(schedule: Schedule, epoch: int, epochs: int, share: float) -> float:
    return schedule((epoch + share) / epochs)


def _validate(model: Model, examples: Examples, goal: Goal, batch_size: int) -> dict[str, float]:
    measures = {"loss": lambda *pair: goal.loss(*pair)[1]} | goal.metrics
    outputs = predict_all(for_training_loop(as_compiled(model)), examples, batch_size)
    return dict(zip(measures, score(model, examples, outputs, measures.values()), strict=True))


def _is_true(answer: Any) -> bool:
    """A comparison gives NumPy's or JAX's own True. Other results are no answer."""
    is_bool = getattr(answer, "dtype", None) == "bool" and answer.ndim == 0
    return answer is True or (is_bool and bool(answer))
