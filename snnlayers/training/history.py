"""The figures of a training run."""

from dataclasses import dataclass, field


@dataclass
class History:
    """One figure per epoch. Those that were not measured stay empty."""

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
    resumed_after: int | None = field(default=None, repr=False, compare=False)
    """How many of the epochs came from a checkpoint, if any was taken up."""

    def append(self, figures: dict[str, float], rates: dict[str, float]) -> dict[str, str]:
        """Add an epoch, and return it as text."""
        for name, figure in figures.items():
            getattr(self, name).append(figure)
        for name, rate in rates.items():
            self.firing_rates.setdefault(name, []).append(rate)
        firing = {"firing": "/".join(f"{rate:.1%}" for rate in rates.values())} if rates else {}
        return {name: f"{figure:.3f}" for name, figure in figures.items()} | firing
