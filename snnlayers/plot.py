"""Figures. Each function draws on `ax`, or on new axes, and returns the axes.

A signal is (time, neurons), or (batch, time, neurons) of which `sample` is drawn. `dt` is in ms.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from . import checks

_MOST_NAMED_CLASSES = 40
_PHASE_COLORS = {"init": "goldenrod", "forward": "tab:green", "backward": "tab:blue"}


def raster(spikes: Any, *, dt: float = 1.0, sample: int = 0, ax: Axes | None = None) -> Axes:
    """A mark for every spike."""
    spikes = _one_sample("spikes", spikes, sample)
    ax = _time_axes(ax, len(spikes), dt, "Neuron")
    steps, neurons = np.nonzero(spikes)
    height = np.clip(150 / spikes.shape[1], 1, 8)
    ax.plot(
        steps * dt, neurons, "|", color="black", markersize=height, rasterized=len(steps) > 9999
    )
    ax.set_ylim(-0.5, spikes.shape[1] - 0.5)
    ax.yaxis.set_major_locator(MaxNLocator("auto", integer=True))
    return ax


def voltages(
    voltage: Any,
    *,
    dt: float = 1.0,
    sample: int = 0,
    neurons: Iterable[int] | None = None,
    threshold: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The traces of some neurons, by default the first five."""
    voltage = _one_sample("voltage", voltage, sample)
    ax = _time_axes(ax, len(voltage), dt, "Voltage (a.u.)")
    for neuron in range(min(5, voltage.shape[1])) if neurons is None else neurons:
        ax.plot(np.arange(len(voltage)) * dt, voltage[:, neuron], lw=1, label=f"neuron {neuron}")
    if threshold is not None:
        ax.axhline(threshold, color="grey", linestyle="--", lw=1, label="threshold")
    ax.legend(loc="upper right", fontsize="small")
    return ax


def population_rate(
    spikes: Any, *, dt: float = 1.0, sample: int = 0, window: float = 1.0, ax: Axes | None = None
) -> Axes:
    """Spikes per neuron and second, in bins of about `window` ms."""
    spikes = _one_sample("spikes", spikes, sample)
    ax = _time_axes(ax, len(spikes), dt, "Rate (Hz)")
    size = max(1, round(checks.positive("window", window) / dt))
    edges = np.append(np.arange(0, len(spikes), size), len(spikes))
    counts = np.add.reduceat(spikes.mean(axis=1), edges[:-1])
    ax.stairs(1000 * counts / (np.diff(edges) * dt), edges * dt, fill=True)
    return ax


def delays(before: Any, after: Any = None, *, ax: Axes | None = None) -> Axes:
    """Histograms of delays in ms, as `get_value` gives them."""
    ax = _axes(ax, "Delay (ms)", "Synapses")
    series = {"before": np.ravel(before)} | ({} if after is None else {"after": np.ravel(after)})
    values = np.unique(np.concatenate(list(series.values())))
    # Delays lie on a grid of steps, and bins that ignored it would show stripes.
    step = max(np.diff(values).min(), np.ptp(values) / 1e4) if len(values) > 1 else 1.0
    width = step * np.ceil((np.ptp(values) / step + 1) / 50)
    edges = np.arange(values[0] - step / 2, values[-1] + width, width)
    for label, delay in series.items():
        ax.stairs(*np.histogram(delay, edges), label=label, fill=True, alpha=0.55)
    if after is not None:
        ax.legend()
    return ax


def history(history: Any, *, metric: str = "loss", ax: Axes | None = None) -> Axes:
    """A `History`'s "loss", "accuracy" or "firing_rates", by epoch."""
    units = {
        "loss": "Loss (per sample)",
        "accuracy": "Accuracy (%)",
        "firing_rates": "Firing (% of steps)",
    }
    ax = _axes(ax, "Epoch", units[checks.one_of("metric", metric, units)])
    curves = history.firing_rates
    if metric != "firing_rates":
        curves = {
            "training": getattr(history, metric),
            "validation": getattr(history, f"valid_{metric}"),
        }
    scale, curves = 1 if metric == "loss" else 100, {k: v for k, v in curves.items() if v}
    lines = [ax.plot(np.arange(len(v)) + 1, scale * np.array(v), ".-")[0] for v in curves.values()]
    ax.legend(lines, map(_as_text, curves))
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    return ax


def confusion(matrix: Any, *, normalize: bool = True, ax: Axes | None = None) -> Axes:
    """A `confusion_matrix`, in per cent of each true class or, without `normalize`, in counts."""
    counts = np.asarray(matrix)
    if counts.ndim != 2 or not 0 < len(counts) == counts.shape[1]:
        raise ValueError(f"matrix must be (classes, classes); got shape {counts.shape}")
    size = len(counts)
    side = np.clip(2 + 0.35 * size, 4, 12)
    ax = _axes(ax, "Predicted class", "True class", (side + 1, side))
    shown = 100 * counts / np.maximum(counts.sum(axis=1, keepdims=True), 1) if normalize else counts
    image = ax.imshow(shown, cmap="Blues", vmin=0, vmax=100 if normalize else None)
    ax.figure.colorbar(image, ax=ax, label="Share of the true class (%)" if normalize else "Count")
    if size <= _MOST_NAMED_CLASSES:
        names = [_as_text(str(name)) for name in getattr(matrix, "class_names", range(size))]
        ax.set_xticks(range(size), names, rotation=90 if max(map(len, names)) > 2 else 0)
        ax.set_yticks(range(size), names)
        for row, column in np.argwhere(counts).tolist():
            color = "white" if shown[row, column] > 0.6 * image.get_clim()[1] else "black"
            text = f"{shown[row, column]:.0f}" if shown[row, column] >= 0.5 else "<1"
            ax.text(column, row, text, color=color, ha="center", va="center", fontsize="small")
    return ax


def timings(report: Any, *, by: str = "layer", top: int = 12, ax: Axes | None = None) -> Axes:
    """The `top` rows of a `profile`, as bars of their own time."""
    rows = report.rows(by)[: checks.count("top", top)]
    ax = _axes(ax, "Own time (ms)", "")
    colors = [_PHASE_COLORS.get(row.phase or row.name, "grey") for row in rows]
    bars = ax.barh(range(len(rows)), [1000 * row.own for row in rows], color=colors)
    ax.set_yticks(range(len(rows)), [_as_text(f"{row.name} {row.phase}".strip()) for row in rows])
    ax.bar_label(bars, [f"{row.percent:.0f}%" for row in rows], padding=2)
    ax.margins(x=0.15)
    ax.yaxis.set_inverted(True)
    return ax


def _as_text(name: str) -> str:
    """Matplotlib would read a name between dollar signs as mathematics."""
    return "".join(char if char.isprintable() else " " for char in name).replace("$", r"\$")


def _axes(ax: Axes | None, x_label: str, y_label: str, size: tuple[float, float] = (7, 3)) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(figsize=size, layout="constrained")
    ax.set(xlabel=x_label, ylabel=y_label)
    return ax


def _time_axes(ax: Axes | None, n_steps: int, dt: float, y_label: str) -> Axes:
    ax = _axes(ax, "Time (ms)", y_label)
    ax.set_xlim(-checks.positive("dt", dt) / 2, n_steps * dt)
    return ax


def _one_sample(name: str, signal: Any, sample: int) -> np.ndarray:
    array = np.asarray(signal[sample] if len(signal) and np.ndim(signal[0]) == 2 else signal)
    if array.ndim != 2 or not array.size:
        allowed = "(time, neurons) or (batch, time, neurons), and not empty"
        raise ValueError(f"{name} must be {allowed}; got shape {array.shape}")
    return array
