"""A GLM's data, in the forms that people give it in."""

from typing import Any

import numpy as np
from thinc.api import Model

from ...arrays import Host, as_numbers
from ...bridge.models.structure import program_of
from ...programs.glm import GLMProgram
from ..tasks.batches import Examples
from ..tasks.rows import check_lengths


def is_glm(model: Model) -> bool:
    return isinstance(program_of(model), GLMProgram)


def read_trials(data: Any, name: str) -> Examples:
    """Trials (time, columns) whose inputs are the sources' spikes, then any covariates.

    `data` is the spikes alone, or a pair of inputs and spikes. If the inputs are only covariates,
    the spikes are put before them.
    """
    pair = data if isinstance(data, tuple | list) and len(data) == 2 else (data, data)
    if isinstance(pair, list) and all(getattr(part, "ndim", 0) in (1, 2) for part in pair):
        raise ValueError(
            f"{name} may be two trials, or inputs and spikes. Give the tuple (inputs, spikes) or, "
            "for trials, (trials, trials)"
        )
    inputs = _as_trials(pair[0], name)
    examples = Examples((inputs, inputs if pair[1] is pair[0] else _as_trials(pair[1], name)), name)
    pairs = list(zip(examples.inputs, examples.targets, strict=True))
    lengths = np.array([(len(x), len(y)) for x, y in pairs])
    check_lengths(lengths[:, 0], lengths[:, 1], f"in {name}, trial")
    if any(x.ndim != 2 or y.ndim != 2 for x, y in pairs):
        raise ValueError(f"{name} must be (time, cells) or (trials, time, cells)")
    if pair[1] is pair[0]:
        examples.targets = examples.inputs
        return examples
    n_cells, width = pairs[0][1].shape[1], pairs[0][0].shape[1]
    if not all(np.array_equal(x[:, :n_cells], y) for x, y in pairs) and not (
        width == n_cells and all(_are_counts(x) for x, _ in pairs)  # another population's spikes
    ):
        joined = [np.hstack([y, x], dtype=np.float32) for x, y in pairs]
        examples.inputs = joined if isinstance(examples.inputs, list) else np.stack(joined)
    if examples.inputs[0].shape[1] > n_cells:
        _check_covariates(examples, n_cells)
    return examples


def _as_trials(part: Any, name: str) -> Any:
    if isinstance(part, list | tuple) or not hasattr(part, "__array__"):
        return part
    array = as_numbers(part, name)
    return array.reshape(1, len(array), -1) if array.ndim in (1, 2) else array


def _are_counts(x: Host) -> bool:
    return x.dtype.kind in "bu" or bool(((x >= 0) & (x % 1 == 0)).all())


def _check_covariates(examples: Examples, n_cells: int) -> None:
    """A covariate acts in its own step, so a cell's spikes among them would predict themselves."""
    sums = sum(x.sum(axis=0, dtype=np.float64) for x in examples.inputs)
    for covariate, cell in np.argwhere(sums[n_cells:, None] == sums[:n_cells]):  # type: ignore[index]
        column = n_cells + covariate
        if sums[cell] and all(np.array_equal(x[:, cell], x[:, column]) for x in examples.inputs):  # type: ignore[index]
            raise ValueError(
                f"a covariate of {examples.name} is the spikes of cell {cell}. The inputs must be "
                "all the cells' spikes and then the covariates, or the covariates alone"
            )
