"""The training loop."""

import math
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any

from thinc.api import Adam, Model

from .. import checks
from ..bridge.values import get_dt
from .batches import Examples
from .evaluate import score
from .history import History
from .losses import Loss, Metric
from .objectives import LOWER_IS_BETTER, as_metric, choose_loss
from .preparing import initialize_if_needed
from .progress import progress_bar
from .resuming import Run
from .schedules import Schedule, as_schedule
from .trainer import Trainer
from .tuning import LearnRates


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

    Args:
        valid: A pair like `train`, scored after each epoch.
        optimizer: `Adam(5e-3)` if left out. Its own schedules advance at every batch.
        loss: "cross_entropy", "mse", "count", "rate", "peak", a Thinc loss, or any
            `(outputs, targets) -> (gradient, loss)`. By default it is the cross-entropy for labels
            and rows of probabilities, and else "mse". `FirstSpikeReadout` and `SpikeGLM` bring
            their own.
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
            and ends as an unbroken run would.
        progress: Show a progress bar.
    """
    epochs, batch_size = checks.count("epochs", epochs), checks.count("batch_size", batch_size)
    if checks.optional_count("patience", patience) and valid is None:
        raise ValueError("patience needs valid, the data that tells which epoch is better")
    examples = Examples(train, "train")
    held_out = None if valid is None else Examples(valid, "valid")
    get_loss, accuracy = choose_loss(loss, model, examples.targets)
    metrics = {"accuracy": accuracy} if accuracy else {}
    metrics |= {} if metric is None else {"metric": as_metric(metric, model)}
    get_dt(model)
    optimizer = optimizer or Adam(5e-3, use_averages=False)  # nobody could ask for them
    if learn_rates:
        optimizer = LearnRates(optimizer, model, learn_rates)
    trainer = Trainer(model, optimizer, get_loss, metrics, as_schedule(schedule), augment)

    sizes = trainer.team.batch_sizes(len(examples), batch_size)
    plan = {"epochs": epochs, "batch_size": batch_size, "samples": len(examples)}
    run = Run(model, optimizer, plan, len(sizes), checkpoint, trainer.team)
    if not run.resume():
        initialize_if_needed(model, examples, batch_size)
    history = run.history
    with progress_bar(epochs * len(sizes), len(history.loss) * len(sizes), progress) as bar:
        while (epoch := len(history.loss)) < epochs and not run.has_stopped:
            bar.set_description(f"epoch {epoch + 1}/{epochs}", refresh=False)
            figures = trainer.run_epoch(examples, sizes, epoch, epochs, bar.update)
            if held_out is not None:
                measures = {"loss": lambda *pair: get_loss(*pair)[1]} | metrics
                scores = dict(
                    zip(
                        measures,
                        score(model, held_out, list(measures.values()), batch_size),
                        strict=True,
                    )
                )
                figures |= {f"valid_{name}": value for name, value in scores.items()}
                run.offer(epoch, _rank(scores, metric))
            rates = trainer.health.check_firing(examples.sample(batch_size)[0])
            bar.set_postfix(history.append(figures, rates), refresh=False)
            asked_to_stop = [callback(model, history) is True for callback in callbacks]
            waited = epoch - (history.best_epoch or 0)
            run.has_stopped = any(asked_to_stop) or waited >= (patience or math.inf)
            run.save()
    if keep_best:
        run.restore_best()
    return history


def _rank(scores: dict[str, float], metric: Any) -> list[float]:
    first = scores.get("metric", scores.get("accuracy", 0.0))
    return [-first if metric in LOWER_IS_BETTER else first, -scores["loss"]]
