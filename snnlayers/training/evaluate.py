"""Scoring a model."""

from collections.abc import Mapping
from typing import Any

from thinc.api import Model

from .. import checks
from ..bridge.models.structure import check_layer, needs_floats
from ..bridge.models.time_axis import guarded
from ..bridge.routes.sharding import as_compiled
from .glm.design import Design
from .glm.fitting import log_likelihood
from .glm.trials import is_glm, read_trials
from .process_group import ProcessGroup
from .tasks.batches import Examples, joined
from .tasks.confusion import Confusion, Tallying, count_confusions
from .tasks.loaders import Loaded, is_loaded
from .tasks.losses import Metric
from .tasks.objectives import built_in_metric, listed_metrics
from .tasks.preparing import adapt, class_names_of, task_for


def evaluate(
    model: Model, data: Any, *, metric: Any = None, batch_size: int = 256, ignore_label: Any = None
) -> Any:
    """Score `model` on `(X, labels or targets)`, a data set or a loader, as `fit` takes them.

    Args:
        metric: "accuracy" (a fraction), "peak_accuracy", "balanced_accuracy", "macro_f1",
            "cross_entropy", "mse", "van_rossum", "log_likelihood", or a function of
            `(outputs, targets)`, which is given the whole set at once. By default it is the one
            that `fit` chooses: the accuracy for classes, "mse" for regression, and the
            log-likelihood for a `SpikeGLM`. Output spikes are scored by their counts. A list or a
            dict of metrics gives a dict of scores, from one pass.
        ignore_label: As in `fit`.
    """
    metrics = listed_metrics(metric) or {"": None}
    if is_glm(check_layer("model", model)) and metric in (None, "log_likelihood"):
        trials = read_trials(data, "data")  # scored from the events, in little memory
        figure = log_likelihood(model, Design(model, trials))
        return ProcessGroup(model).mean([figure], len(trials))[0]
    examples, outputs = _run_on(model, data, batch_size, ignore_label)

    def chosen(name: str | None) -> Metric:
        loss = model.attrs.get("loss")
        asked = name or (loss if loss in ("mse", "peak", "van_rossum") else None)
        task = task_for(model, examples, outputs[:batch_size], slice(batch_size), asked)
        return built_in_metric(task, name or task.default_metric(loss), loss)

    measures = {name: one if callable(one) else chosen(one) for name, one in metrics.items()}
    scores = score(model, outputs, examples.targets, measures)
    return scores if isinstance(metric, list | tuple | Mapping) else next(iter(scores.values()))


def confusion_matrix(
    model: Model, data: Any, *, batch_size: int = 256, ignore_label: Any = None
) -> Confusion:
    """How often each class is taken for each other, on data as `evaluate` takes it.

    Its `counts` have a row for each true class, and `plot.confusion` draws it.
    """
    examples, outputs = _run_on(check_layer("model", model), data, batch_size, ignore_label)
    task = task_for(model, examples, outputs[:batch_size], slice(batch_size), "accuracy")
    counts = count_confusions(task, model.attrs.get("loss") == "peak", outputs, examples.targets)
    names = class_names_of(model) or []
    names = [*names, *map(str, range(len(names), len(counts)))][: len(counts)]
    return Confusion(ProcessGroup(model).total(counts), names)


def _run_on(model: Model, data: Any, batch_size: int, ignore_label: Any) -> tuple[Examples, Any]:
    size, twin = checks.count("batch_size", batch_size), as_compiled(guarded(model))
    if is_glm(model) or not is_loaded(data):
        examples = (
            read_trials(data, "data") if is_glm(model) else Examples(data, "data", ignore_label)
        )
        adapt(model, [examples], class_names_of(model))
        return examples, predict_all(twin, examples, size)[0]
    parts = []

    def predict(batch: Examples) -> None:
        batch.wants_floats = needs_floats(model) and batch.lengths is None
        parts.append(twin.predict(batch.whole()[0]))

    examples = Loaded(data, "data", size, ignore_label, predict)
    adapt(model, [examples], class_names_of(model))
    return examples, joined(parts)


def predict_all(model: Model, examples: Examples, size: int) -> tuple[Any, Any]:
    """The outputs, and the targets in their order."""
    batches = examples.batches(examples.batch_sizes(ProcessGroup(model), size))
    outputs, targets = zip(*((model.predict(X), y) for X, y in batches), strict=True)
    return joined(list(outputs)), joined(list(targets))


def score(model: Model, outputs: Any, targets: Any, metrics: dict[str, Metric]) -> dict[str, float]:
    figures = [float(metric(outputs, targets)) for metric in metrics.values()]
    return over_all_processes(ProcessGroup(model), metrics, figures, len(targets))


def over_all_processes(
    group: ProcessGroup, metrics: Mapping[str, Any], means: list[float], n_samples: int
) -> dict[str, float]:
    """The metrics' figures, from their `means` over the samples that they were last called on."""
    return {
        name: metric.finish(group) if isinstance(metric, Tallying) else mean
        for (name, metric), mean in zip(metrics.items(), group.mean(means, n_samples), strict=True)
    }
