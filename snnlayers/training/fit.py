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
from .augmenting import as_one, listed_augmentations
from .checkpoints.identity import Identity
from .checkpoints.resuming import Checkpoint
from .checkpoints.run import Run
from .epochs import Epochs
from .evaluate import over_all_processes, predict_all, score
from .glm.fitting import prepare_glm
from .glm.run import fit_glm
from .glm.trials import is_glm, read_trials
from .history import History
from .narrowing import Narrowing
from .process_group import ProcessGroup
from .progress import Progress
from .rates import LearnRates
from .schedules import Schedule, as_schedules
from .steps.optax_optimizer import check_optimizer
from .steps.stepper import Stepper
from .tasks.batches import Examples
from .tasks.goal import Goal, prepare
from .tasks.loaders import read_examples
from .tasks.losses import Loss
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
    metric: Any = None,
    class_weights: Any = None,
    ignore_label: Any = None,
    schedule: str | Schedule | Mapping[str, str | Schedule | None] | None = None,
    learn_rates: Mapping[str, float] | None = None,
    delay_width: float | Sequence[float] | None = None,
    augment: Callable | Sequence[Callable] | None = None,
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
        train: That pair, a data set of `(x, y)` items, or a loader: anything that gives batches
            anew for each epoch, or a function that does. Labels may be numbers from 0 or names,
            which the model keeps in `attrs["class_names"]`.
        valid: Data like `train`, scored after each epoch.
        optimizer: One of Thinc's, `Adam(5e-3)` if left out, or one of optax's. Its own schedules
            advance at every batch.
        loss: "cross_entropy", "mse", "count", "rate", "peak", "van_rossum", a Thinc loss, or any
            `(outputs, targets) -> (gradient, loss)`. By default the model's last layer and the
            targets decide, and `history.loss_name` says how. If they leave a doubt, it is an error.
        metric: One or several, as in `evaluate`. The first chooses the best epoch: the highest,
            unless it is one of the losses. Without it the accuracy does. Ties, and regression, go
            by the loss.
        class_weights: What each class counts for in the loss: a list, a dict, or "balanced".
        ignore_label: The steps or samples with this label are left out, as masked ones are.
        schedule: Scales the learning rate over the run: "cosine", "one_cycle", or a function from
            the share of training that is done to a factor. A dict has one for some kinds of
            parameter by name, and a "default" for the others.
        learn_rates: Rates for some kinds of parameter, as in `LearnRates`.
        delay_width: That of `set_delay_width` for this run, or `(first, last)` to narrow it.
        augment: Changes each training batch. It is a function of `X`, or one of `(X, targets)` that
            returns both, or a list of such functions.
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
    augmentations = listed_augmentations(augment)
    narrowing = Narrowing(model, delay_width, epochs)
    read: Any = partial(read_examples, batch_size=batch_size, ignore_label=ignore_label)
    if is_glm(model):
        read = read_trials
        if class_weights is not None or ignore_label is not None:
            raise ValueError(
                "a SpikeGLM has no classes, so leave out class_weights and ignore_label"
            )
    examples, held_out = read(train, "train"), None if valid is None else read(valid, "valid")
    sets = [examples] if held_out is None else [examples, held_out]
    if is_glm(model):
        prepare_glm(model, sets)
        asks_for_steps = optimizer is not None or any((schedule, learn_rates, augment))
        asks_for_steps |= loss not in (None, program_of(model).family)
        asks_for_steps |= checkpoint is not None and Path(checkpoint).exists()
        if not asks_for_steps and not spans_processes(model):
            return fit_glm(model, sets, metric, callbacks, progress)
    optimizer = _optimizer_for(model, optimizer, learn_rates)
    check_trainable(model)

    with ExitStack() as stack:
        goal = prepare(model, sets, batch_size, loss, metric, class_weights)
        stack.enter_context(log.own_table())
        stepper, group = Stepper(model, optimizer, goal, pads_batch=False), ProcessGroup(model)
        stack.callback(stepper.write_back)
        sizes = examples.batch_sizes(group, batch_size)
        schedules, change = as_schedules(schedule, model), as_one(augmentations, goal.task)
        training = Epochs(stepper, examples, sizes, epochs, schedules, change)
        run = Run(model, History(loss_name=goal.loss_name, metric_name=goal.metric_name))
        save = None
        if checkpoint is not None:
            plan = {"epochs": epochs, "batch_size": batch_size, "samples": len(examples)}
            options: dict[str, Any] = {
                "loss": loss or goal.loss_name,
                "metric": metric,
                "patience": patience,
            }
            options |= {"schedule": schedule, "augment": augment}
            rarer = {"class_weights": class_weights, "delay_width": delay_width}
            options |= {name: value for name, value in rarer.items() if value is not None}
            identity = Identity(model, stepper.optimizer, sets, plan, options)
            file = Checkpoint(Path(checkpoint), run, stepper.optimizer, identity)
            save = stack.enter_context(file.taken_up(len(sizes)))
        history = run.history
        bar = stack.enter_context(Progress(history, epochs, len(sizes), progress))
        while (epoch := len(history.loss)) < epochs and not run.has_stopped:
            with narrowing.in_epoch(epoch):
                means, n_samples = training.run(epoch, bar.tick)
            log.end_steps()
            figures = over_all_processes(group, {"loss": None} | goal.metrics, means, n_samples)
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


def _validate(model: Model, examples: Examples, goal: Goal, batch_size: int) -> dict[str, float]:
    measures = {"loss": lambda *pair: goal.loss(*pair)[1]} | goal.metrics
    twin = for_training_loop(as_compiled(model))
    return score(model, *predict_all(twin, examples, batch_size), measures)


def _is_true(answer: Any) -> bool:
    """A comparison gives NumPy's or JAX's own True. Other results are no answer."""
    is_bool = getattr(answer, "dtype", None) == "bool" and answer.ndim == 0
    return answer is True or (is_bool and bool(answer))
