"""Training a classifier on an SHD-style or an .npz file, and running it on others."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from thinc.api import Model, chain

from .. import Readout, SpikingLayer, benchmark, checks, fit
from ..arrays import Host
from ..bridge.models.structure import links
from ..bridge.routes.sharding import as_compiled
from ..data import HeidelbergFile, SpikeDataset, load_binned, load_heidelberg
from ..data.clock import SAY_THE_UNIT

_BATCH = 64
_BIN_WIDTH = 10.0
_MOST_STRETCH = 30


def read_file(
    path: str | PathLike[str],
    *,
    bin_width: float | None = None,
    n_channels: int | None = None,
    pool: int = 1,
    **times: Any,
) -> SpikeDataset:
    """Either kind of file. `times` are `time_unit` and `start`, which only events have.

    Each `pool` of the file's channels are added up, and `n_channels` counts the sums.
    """
    if not is_binned(path):
        width = _BIN_WIDTH if bin_width is None else bin_width
        return load_heidelberg(
            path, bin_width=width, n_channels=n_channels and n_channels * pool, pool=pool, **times
        )
    if given := [name for name, value in times.items() if value is not None]:
        raise ValueError(f"{path} is already binned, so it takes no {given[0]}")
    data = load_binned(path, bin_width=bin_width)
    if checks.count("pool", pool) > 1:
        firsts = np.arange(0, data.spikes.shape[2], pool)
        dtype = np.result_type(data.spikes, np.uint16)
        data = replace(data, spikes=np.add.reduceat(data.spikes, firsts, axis=2, dtype=dtype))
    if n_channels not in (None, data.spikes.shape[2]):
        raise ValueError(f"{path} has {data.spikes.shape[2]} channels, and not {n_channels}")
    return data


def is_binned(path: str | PathLike[str]) -> bool:
    return Path(path).suffix.lower() == ".npz"


def describe(data: SpikeDataset) -> dict[str, Any]:
    """What a model must remember of its training data, to read other files alike."""
    if data.labels is None:
        raise ValueError("the training file has no labels")
    highest = int(data.labels.max(initial=1))
    checks.fits_in_memory(f"labels up to {highest:,}", 4e3 * highest)
    names = data.class_names or list(map(str, range(highest + 1)))
    _, n_steps, n_channels = data.spikes.shape
    shape = {"n_steps": n_steps, "n_channels": n_channels}
    return {"bin_width": data.bin_width} | shape | {"class_names": names}


def read_like(inputs: dict[str, Any], path: str | PathLike[str], **times: Any) -> SpikeDataset:
    """Read a file as the data that `inputs` describes was read, with classes matched by name."""
    if missing := {"bin_width", "n_steps", "n_channels", "class_names"} - inputs.keys():
        raise ValueError(f"the model was saved without the inputs {', '.join(sorted(missing))}")
    options = {name: inputs[name] for name in ("bin_width", "n_channels")}
    if not is_binned(path):
        if inputs["bin_width"] is None:
            raise ValueError(
                f"the model does not know its bin width, so it cannot bin {path}. Give it an .npz "
                "file, or train it with --bin-width"
            )
        options |= {name: inputs.get(name) for name in ("time_unit", "start")}
    options |= {name: value for name, value in times.items() if value is not None}
    pool = options["pool"] = inputs.get("pool", 1)
    if is_binned(path):
        data = read_file(path, **options)
    else:
        options["n_channels"] = options["n_channels"] and options["n_channels"] * pool
        file = HeidelbergFile(path, **options)
        stretch = file.shape[1] / inputs["n_steps"] if file.n_events > 1 else 1
        if times.get("time_unit") is None and not 1 / _MOST_STRETCH <= stretch <= _MOST_STRETCH:
            raise ValueError(
                f"{path} lasts {file.shape[1]:,} bins, and the model's data lasted "
                f"{inputs['n_steps']:,}; {SAY_THE_UNIT}"
            )
        data = file.load()
    names = inputs["class_names"]
    is_numbered = names == list(map(str, range(len(names))))
    if is_numbered and not all(name.isdigit() for name in data.class_names or ()):
        data = replace(data, class_names=None)  # the model knows its classes only by number
    try:
        return data.with_classes(names)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def read_together(
    path: Path,
    others: list[Path | None],
    bin_width: float | None,
    n_channels: int | None,
    pool: int,
    times: dict[str, Any],
) -> list[Any]:
    """A training file and the labelled files that are given, with the same channels and classes."""
    data = read_file(path, bin_width=bin_width, n_channels=n_channels, pool=pool, **times)
    inputs = describe(data) | {"n_channels": n_channels, "pool": pool}
    sets = {path: data} | {other: read_like(inputs, other, **times) for other in others if other}
    for other, found in sets.items():
        if found.labels is None or not len(found.labels):
            raise ValueError(f"{other} has no labels to score the model by")
        if found.spikes.shape[2] != data.spikes.shape[2] and is_binned(other) and is_binned(path):
            raise ValueError(f"{path} and {other} differ in their number of channels")
    most = max(found.spikes.shape[2] for found in sets.values())
    return [
        data.with_channels(most),
        *(other and sets[other].with_channels(most) for other in others),
    ]


def default_model(hidden: Sequence[int] = (128, 128), max_delay: float = 24) -> Model:
    """Timed, delayed spiking layers and a readout."""
    layers = [SpikingLayer(width, max_delay=max_delay, dropout=0.1) for width in hidden]
    layers = [benchmark(layer, f"hidden {number}") for number, layer in enumerate(layers, 1)]
    return chain(*layers, benchmark(Readout(), "readout"))  # type: ignore[call-arg]


def train_classifier(
    model: Model, data: SpikeDataset, valid: SpikeDataset | float = 0.1, **options: Any
) -> Model:
    """`fit` with these `options`, to the epoch that is best on `valid` or on that share of `data`.

    How the data was binned is kept in `model.attrs["inputs"]`, which `save` writes.
    """
    inputs, n_samples = describe(data), len(data.spikes)
    assert data.labels is not None
    last, n_classes = links(model)[-1], len(inputs["class_names"])
    if last.has_dim("nO") is None:
        last.set_dim("nO", n_classes)
    elif last.has_dim("nO") and last.get_dim("nO") != n_classes:
        raise ValueError(f"the data has {n_classes} classes, and the model {last.get_dim('nO')}")

    if isinstance(valid, SpikeDataset):
        train, held_out = (data.spikes, data.labels), (valid.spikes, valid.labels)
    else:
        n_valid = int(checks.fraction("valid_share", valid) * n_samples)
        parts = np.split(np.random.permutation(n_samples), [n_valid])
        held_out, train = ((data.spikes[part], data.labels[part]) for part in parts)
    fit(model, train, valid=held_out if len(held_out[0]) else None, **options)
    model.attrs["inputs"] = inputs
    return model


def classify(model: Model, data: SpikeDataset) -> Host:
    """Each sample's class probabilities.

    A sample runs for as long as the training data did, or to its own last event if that is later,
    so the other samples in its file have no effect on it.
    """
    inputs = model.attrs["inputs"]

    def fit_length(sample: Host) -> Any:
        n_steps = max(inputs["n_steps"], np.flatnonzero(sample.any(axis=1)).max(initial=0) + 1)
        return np.pad(sample[:n_steps], ((0, max(0, n_steps - len(sample))), (0, 0)))

    batches = (data.spikes[first : first + _BATCH] for first in range(0, len(data.spikes), _BATCH))
    compiled = as_compiled(model)
    parts = [compiled.predict([fit_length(sample) for sample in batch]) for batch in batches]
    return np.concatenate([np.zeros((0, len(inputs["class_names"]))), *parts])
