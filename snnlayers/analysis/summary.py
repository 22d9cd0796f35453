"""A model's layers as a table."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from thinc.api import Model

from ..bridge.models.structure import check_layer, links, needs_floats, program_of
from ..bridge.thinc_internals import forward_of, set_forward
from ..bridge.updates import framework_shims
from ..bridge.values import has_all_values, trained_names
from ..core.quantities import Mask
from ..display.blocks import Block, Column, Table, indented
from ..display.printable import Printable
from ..display.streams import running_shell
from ..display.text import format_count, format_shape, format_share
from ..layers.initializing.missing import initialize_missing
from ..timing.calls import describe_output
from ..timing.names import is_folded, kind_of, name_layers
from .recording import Energy, record_calls
from .trials import keeping_random_state, plain_copy

_MOST_SAMPLES = 64
_COLUMNS = (
    Column("layer", is_left=True),
    Column("kind", is_left=True, spare=1),
    Column("output", is_left=True),
    *map(Column, ("values", "operations", "firing")),
)


@dataclass(frozen=True)
class LayerSummary:
    """One place of a layer in the model. Its counts leave out its children, and None is unknown.

    `values` are its parameters, its running statistics and its fixed weights and delays. Those that
    an earlier row has counted are left out. `operations` are additions for spikes and multiply-adds
    for other input, for one sample. `firing_rate` is in spikes per neuron and step.
    """

    name: str
    kind: str
    depth: int
    values: int | None
    trained_values: int | None
    shape: tuple[int | str, ...] | None = None
    operations: float | None = None
    firing_rate: float | None = None


@dataclass(frozen=True, repr=False)
class Summary(Printable):
    rows: list[LayerSummary]
    notes: list[str]

    @property
    def values(self) -> int:
        return sum(row.values or 0 for row in self.rows)

    @property
    def trained_values(self) -> int:
        return sum(row.trained_values or 0 for row in self.rows)

    @property
    def operations(self) -> float:
        return sum(row.operations or 0 for row in self.rows)

    def _blocks(self) -> list[Block]:
        cells = [
            [
                indented(row.name, row.depth),
                row.kind * (row.kind != row.name.partition(" #")[0]),
                format_shape(row.shape),
                "?" if row.values is None else f"{row.values:,}" * bool(row.values),
                format_count(row.operations or None),
                format_share(row.firing_rate),
            ]
            for row in self.rows
        ]
        total = f"{self.values:,}" + " + ?" * any(row.values is None for row in self.rows)
        cells.append(
            ["total", "", "", total.removeprefix("0 + "), format_count(self.operations or None), ""]
        )
        notes = [f"{self.trained_values:,} of the values are trained."] * (
            self.trained_values < self.values
        )
        return [Table(_COLUMNS, cells, has_total=True), " ".join(notes + self.notes)]


def summary(model: Model, X: Any = None) -> Summary:
    """A tree of the layers and their numbers of values, as text or, in a notebook, as HTML.

    With `X`, a copy of the model predicts at most 64 of its samples, which adds each layer's output
    shape, operations and firing rate. If the model is not initialised yet, only the copy is.
    """
    places = list(_places(check_layer("model", model), 0))
    names = name_layers(model)
    unseen = [names[layer.id] for layer in model.walk() if framework_shims(layer)]
    notes = [f"Another framework holds the values of {', '.join(unseen)}."] * bool(unseen)
    if X is None:
        return Summary(list(_counted(places, names, places)), notes)

    twin, _ = plain_copy(model)
    X, n_samples = _some_of(X, needs_floats(model))
    unsized = None
    with keeping_random_state():
        if not all(map(has_all_values, twin.walk())):
            unsized = _initialize(twin, X)
            notes.append("The model is not initialised, so these figures are from a trial.")
        found = _run(twin, X, n_samples)
    own_places, rows = list(_places(twin, 0, model)), []
    for row, (layer, _) in zip(_counted(places, names, own_places), own_places, strict=True):
        row = replace(row, **(found[layer.id].pop(0) if found[layer.id] else {}))
        if unsized is not None and links(layer)[-1:] == [unsized] and row.shape:
            row = replace(row, shape=(*row.shape[:-1], "?"))
        if layer is unsized:
            row = replace(row, values=None, trained_values=None, operations=None)
            notes.append(f"The width of {row.name} will come from the targets.")
        rows.append(row)
    note = f"Operations are for one sample, as the mean of {n_samples}."
    return Summary(rows, [note, *notes])


def show_models_in_notebooks() -> None:
    """Thinc's `Model` shows only its address. A user's own way to show it stays."""
    if (shell := running_shell()) is None:
        return
    ways: dict[str, Callable] = {
        "text/plain": lambda model, printer, _: printer.text(repr(summary(model))),
        "text/html": lambda model: summary(model)._repr_html_(),
    }
    for form, show in ways.items():
        if Model not in (formatter := shell.display_formatter.formatters[form]):
            formatter.for_type(Model, show)


_Places = list[tuple[Model, int]]


def _places(layer: Model, depth: int, named: Model | None = None) -> Iterator[tuple[Model, int]]:
    """Each layer and its depth. A copy is folded like the `named` original."""
    named = named or layer
    if not (folds := is_folded(named)):
        yield layer, depth
    for child, original in zip(layer.layers, named.layers, strict=True):
        yield from _places(child, depth + (not folds), original)


def _counted(places: _Places, names: dict[int, str], sized: _Places) -> Iterator[LayerSummary]:
    """A copy no longer shares the arrays that its original's layers do."""
    seen: set[Any] = set()
    for (layer, depth), (twin, _) in zip(places, sized, strict=True):
        row = LayerSummary(names[layer.id], kind_of(layer), depth, None, None)
        if has_all_values(twin):
            given = _arrays(layer)
            keys = {
                name: id(given[name]) if name in given else (layer.id, name)
                for name in _arrays(twin)
            }
            sizes = {
                name: array.size for name, array in _arrays(twin).items() if keys[name] not in seen
            }
            seen.update(keys.values())
            trained = sum(sizes.get(name, 0) for name in trained_names(layer))
            row = replace(row, values=sum(sizes.values()), trained_values=trained)
        yield row


def _arrays(layer: Model) -> dict[str, Any]:
    arrays = {name: layer.get_param(name) for name in layer.param_names if layer.has_param(name)}
    for name, kind in getattr(program_of(layer), "quantities", {}).items():
        if (
            not (kind.learned or kind.is_setting or isinstance(kind, Mask))
            and name in layer.attrs["fixed"]
        ):
            arrays[name] = layer.attrs["fixed"][name]
    return arrays


def _some_of(X: Any, as_floats: bool) -> tuple[Any, int]:
    X = getattr(X, "spikes", X)  # a data set
    if isinstance(X, tuple) and len(X) == 2 and np.shape(X[0]) != np.shape(X[1]):
        raise TypeError("summary takes the input X alone, without its labels or targets")
    if not len(X):
        raise ValueError("X has no samples")
    if isinstance(X, list | np.ndarray):  # evenly spaced, since data is often sorted by class
        X = X[:: -(-len(X) // _MOST_SAMPLES)]
    if isinstance(X, np.ndarray) and (as_floats or X.dtype.kind == "f"):
        X = X.astype(np.float32, copy=False)
    return X, len(X)


def _initialize(twin: Model, X: Any) -> Model | None:
    """Gives the last layer, if only targets could tell its width."""
    weighted = [layer for layer in links(twin) if layer.param_names]
    last = weighted[-1] if weighted and weighted[-1].has_dim("nO") is None else None
    if last is not None and "W" not in last.param_names:
        last = None
    if last is not None:
        last.set_dim("nO", 2)
    initialize_missing(twin, X, None)
    return last


def _run(twin: Model, X: Any, n_samples: int) -> dict[int, list[dict[str, Any]]]:
    """What each call of each layer shows."""
    found: dict[int, list[dict[str, Any]]] = defaultdict(list)
    for layer in twin.walk():
        set_forward(layer, _Watched(forward_of(layer), found))
    n_calls = dict.fromkeys((layer.id for layer in twin.walk()), 0)
    for layer, call in record_calls(twin, X, Energy(), 1.0)[1]:
        operations = (call.synaptic_operations + call.multiply_adds) / n_samples
        found[layer.id][n_calls[layer.id]]["operations"] = operations
        n_calls[layer.id] += 1
    return found


@dataclass(frozen=True)
class _Watched:
    forward: Callable
    found: dict[int, list[dict[str, Any]]]

    def __call__(self, model: Model, X: Any, is_train: bool) -> tuple[Any, Callable]:
        Y, backprop = self.forward(model, X, is_train=is_train)
        self.found[model.id].append(describe_output(model, Y)._asdict())
        return Y, backprop
