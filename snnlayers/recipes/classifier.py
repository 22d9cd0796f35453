"""Training a classifier on an SHD-style file, and running it on others."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

import numpy as np
from thinc.api import Model, chain

from .. import Readout, SpikingLayer, benchmark, checks, fit
from ..bridge.host import Host
from ..data import SpikeDataset, load_heidelberg

_BATCH = 64


def train_classifier(
    data: SpikeDataset,
    *,
    hidden: Sequence[int] = (128, 128),
    max_delay: float = 24,
    epochs: int = 20,
    valid_share: float = 0.1,
) -> Model:
    """Timed, delayed spiking layers and a readout, at the epoch that is best on a held-out share.

    How the data was binned is kept in `model.attrs["inputs"]`, which `save` writes.
    """
    if data.labels is None:
        raise ValueError("the training file has no labels")
    n_samples, n_steps, n_channels = data.spikes.shape
    checks.fits_in_memory(
        f"labels up to {data.labels.max(initial=1):,}", 4e3 * data.labels.max(initial=1)
    )
    names = list(data.class_names or [])
    names += map(str, range(len(names), data.labels.max(initial=1) + 1))
    layers = [SpikingLayer(width, max_delay=max_delay, dropout=0.1) for width in hidden]
    layers = [benchmark(layer, f"hidden {number}") for number, layer in enumerate(layers, 1)]
    model: Model = chain(*layers, benchmark(Readout(len(names)), "readout"))  # type: ignore[call-arg]

    n_valid = int(checks.fraction("valid_share", valid_share) * n_samples)
    parts = np.split(np.random.permutation(n_samples), [n_valid])
    valid, train = ((data.spikes[part], data.labels[part]) for part in parts)
    fit(model, train, valid=valid if n_valid else None, epochs=epochs, schedule="one_cycle")
    model.attrs["inputs"] = {
        "bin_width": data.bin_width,
        "n_steps": n_steps,
        "n_channels": n_channels,
        "class_names": names,
    }
    return model


def read_for(model: Model, path: str | PathLike[str]) -> SpikeDataset:
    """Bin a file as the model's training data was."""
    inputs = model.attrs.get("inputs", {})
    if missing := {"bin_width", "n_steps", "n_channels", "class_names"} - inputs.keys():
        raise ValueError(f"the model was saved without the inputs {', '.join(sorted(missing))}")
    return load_heidelberg(path, bin_width=inputs["bin_width"], n_channels=inputs["n_channels"])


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
    parts = [model.predict([fit_length(sample) for sample in batch]) for batch in batches]
    return np.concatenate([np.zeros((0, len(inputs["class_names"]))), *parts])
