"""Profiling a saved model on a file of data."""

from pathlib import Path
from typing import Any

import numpy as np
from thinc.api import Adam, Model

from .. import Report, Trainer, checks, log_timings, profile
from ..arrays import Host, as_numbers
from ..bridge.models.structure import needs_floats
from ..bridge.values import bin_width_of
from ..training.tasks.preparing import class_names_of
from . import classifier

_TOO_SMALL_TO_LEARN = 1e-8  # a learning rate that leaves the firing as it is
_WARM_UP_STEPS = 3


def read_samples(model: Model, path: Path, **times: Any) -> tuple[Host, Host | None]:
    """The input, and any labels. An .npy file holds only the input, as the model takes it."""
    if path.suffix.lower() == ".npy":
        try:
            X = as_numbers(np.load(path, mmap_mode="r"), str(path))
        except (ValueError, EOFError) as error:
            raise ValueError(f"{path} is not a whole .npy file of numbers") from error
        return np.atleast_1d(X), None
    inputs = model.attrs.get("inputs") or {}
    if "n_steps" in inputs:
        data = classifier.read_like(inputs, path, **times)
    else:
        if bin_width_of(model) is None and path.suffix.lower() != ".npz":
            raise ValueError(
                f"the model does not know its bin width, so it cannot bin {path}. "
                "Give it an .npz or an .npy file"
            )
        width = model.maybe_get_dim("nI")
        data = classifier.read_file(path, bin_width=bin_width_of(model), n_channels=width, **times)
        if (names := class_names_of(model)) and data.class_names:
            data = data.with_classes(names)
    return data.spikes, data.labels


def profile_steps(
    model: Model, X: Host, labels: Host | None, batch_size: int, n_steps: int
) -> Report:
    """Steps of training or, without labels, predictions, after a few that compile."""
    batch_size, n_steps = checks.count("batch_size", batch_size), checks.count("steps", n_steps)
    if not len(X):
        raise ValueError("the file has no samples")
    trainer = Trainer(model, Adam(_TOO_SMALL_TO_LEARN, use_averages=False))
    dtype = np.float32 if X.dtype.kind == "f" or needs_floats(model) else X.dtype
    draw = np.random.default_rng(0)

    def take_steps(count: int) -> Report:
        with profile(model) as report:
            for _ in range(count):
                rows = draw.choice(len(X), min(batch_size, len(X)), replace=False)
                batch = X[rows].astype(dtype, copy=False)
                if labels is None:
                    model.predict(batch)
                else:
                    trainer.step(batch, labels[rows])
        return report

    with log_timings(enabled=False):
        take_steps(_WARM_UP_STEPS)
        return take_steps(n_steps)
