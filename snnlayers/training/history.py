"""The figures of a training run."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ..display.blocks import Block, Column, Curves, Table
from ..display.printable import Printable
from ..display.text import format_share


@dataclass(repr=False)
class History(Printable):
    """One figure per epoch. Those that were not measured stay empty. It prints as a table."""

    loss: list[float] = field(default_factory=list)
    accuracy: list[float] = field(default_factory=list)
    metric: list[float] = field(default_factory=list)
    valid_loss: list[float] = field(default_factory=list)
    valid_accuracy: list[float] = field(default_factory=list)
    valid_metric: list[float] = field(default_factory=list)
    firing_rates: dict[str, list[float]] = field(default_factory=dict)
    """Spikes per neuron and step on a sample of the training data, by layer."""
    best_epoch: int | None = None
    """The index of the epoch that did best on the validation data."""
    loss_name: str = ""
    metric_name: str = ""
    """The `metric` that `fit` was given, or else the one that `evaluate` would use."""
    resumed_after: int | None = field(default=None, compare=False)
    """How many of the epochs came from a checkpoint, if any was taken up."""
    metrics: dict[str, list[float]] = field(default_factory=dict)
    """Each metric that `fit` was given, by name. The first is `metric` too."""
    valid_metrics: dict[str, list[float]] = field(default_factory=dict)

    def append(self, figures: dict[str, float], rates: dict[str, float]) -> None:
        """`figures` go by their fields. Metrics after the first are "metric NAME"."""
        for key, figure in figures.items():
            own, has_name, name = key.partition(" ")
            if not has_name:
                getattr(self, own).append(figure)
            if own.endswith("metric"):
                by_name = getattr(self, f"{own}s")
                by_name.setdefault(name if has_name else self.metric_name, []).append(figure)
        for name, rate in rates.items():
            self.firing_rates.setdefault(name, []).append(rate)

    def _blocks(self) -> list[Block]:
        if not self.loss:
            return ["A History of no epochs."]
        notes = [f"The loss is {self.loss_name}."] * bool(self.loss_name)
        notes += [f"The metric is {self.metric_name}."] * bool(self.metric)
        if self.best_epoch is not None:
            notes.append(f"Epoch {self.best_epoch + 1} did best on the validation data.")
        if self.firing_rates:
            notes.append(f"Firing is that of {', '.join(self.firing_rates)}.")
        return [epoch_table(self, range(len(self.loss)), len(self.loss)), " ".join(notes)]


_FORMATS = {"loss": "#.4g", "accuracy": ".1%", "metric": "#.4g"}


def epoch_table(history: History, epochs: Sequence[int], n_epochs: int) -> Table:
    """Its columns are wide enough for any epoch, so its rows can be printed one at a time."""
    columns = [Column("epoch", least_width=2 * len(str(n_epochs)) + 1)]
    rows = [[f"{epoch + 1}/{n_epochs}"] for epoch in epochs]
    for prefix in ("", "valid_"):
        series = [(name, getattr(history, prefix + name), form) for name, form in _FORMATS.items()]
        named = getattr(history, f"{prefix}metrics").items()
        further = [entry for entry in named if entry[0] != history.metric_name]
        for name, figures, form in series + [(*entry, _FORMATS["metric"]) for entry in further]:
            title = (prefix + name).replace("_", " ")
            columns.append(Column(title, least_width=8 + ("g" in form)))
            for row, epoch in zip(rows, epochs, strict=True):
                row.append(format(figures[epoch], form) if epoch < len(figures) else "")
    columns.append(Column("firing", is_left=True, spare=1))
    for row, epoch in zip(rows, epochs, strict=True):
        rates = [own[epoch] for own in history.firing_rates.values() if epoch < len(own)]
        row.append(" ".join(f"{format_share(rate):>5}" for rate in rates))

    curves = []
    for name, form in _FORMATS.items():
        parts = {
            "training": getattr(history, name),
            "validation": getattr(history, f"valid_{name}"),
        }
        if parts := {kind: figures for kind, figures in parts.items() if figures}:
            curves.append(Curves(name, parts, n_epochs, form.replace("#.4", ".3")))
    return Table(columns, rows, curves=curves)
