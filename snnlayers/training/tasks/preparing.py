"""Bringing a model and its data together, before it is trained or scored."""

import zlib
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np
from thinc.api import Model

from ... import checks
from ...analysis.trials import keeping_random_state
from ...bridge.adapter import check_gradient_kinds
from ...bridge.batches.sequences import unpack
from ...bridge.models.structure import needs_floats, program_of, stock_kind
from ...bridge.models.time_axis import guarded
from ...bridge.routes.side_channel import Observer
from ...bridge.values import bin_width_of, get_dt, has_all_values
from ...layers.initializing.missing import initialize_missing
from ...timing.benchmark import untimed
from ..process_group import ProcessGroup
from .batches import Examples
from .ending import Ending, ending_of, way_to_the_end
from .rows import check_lengths
from .targets import read_targets
from .task import Task, decide


def class_names_of(model: Model) -> list[str] | None:
    """Those that `fit` kept, or that the command line saved."""
    for part in way_to_the_end(model):
        names = part.attrs.get("class_names") or part.attrs.get("inputs", {}).get("class_names")
        if names:
            return list(names)
    return None


def adapt(model: Model, sets: Sequence[Examples], names: list[str] | None) -> None:
    """Give the examples the model's class numbers and the type of input that it takes."""
    width = bin_width_of(model) or sets[0].bin_width
    for examples in sets:
        if examples.bin_width and width and not np.isclose(examples.bin_width, width):
            raise ValueError(
                f"{examples.name} has bins of {examples.bin_width:g} ms, and the model's data has "
                f"bins of {width:g} ms; load it with bin_width={width:g}"
            )
        if names is None and examples.has_numbers:
            examples.names = None
        if examples.names is not None:
            if names is None:
                raise ValueError(
                    f"the labels of {examples.name} are names, and the model knows its classes "
                    'only by number. Give numbers, or set model.attrs["class_names"]'
                )
            examples.renumber(names)
        examples.wants_floats = needs_floats(model) and examples.lengths is None


def ending_for(model: Model, examples: Examples) -> Ending:
    lengths = examples.lengths
    longest = None if lengths is None else int(lengths.max())
    ending = ending_of(model, longest)
    added = (ending.n_steps or 0) - longest if longest and longest != ending.width else 0
    if added > 0 and read_targets(examples.targets).data.shape[1:2] == (longest,):
        raise ValueError(
            f"the targets are as long as the inputs, and PadTime adds {added} steps to the "
            "outputs. Leave it out, or give targets for those steps too"
        )
    return ending


def task_for(model: Model, examples: Examples, outputs: Any, indices: Any, asked: Any) -> Task:
    """The task, once the model has given `outputs` for the samples at `indices`."""
    ending, lengths, batch = ending_for(model, examples), examples.lengths, unpack(outputs)
    keeps_lengths = lengths is not None and batch.data.ndim > 2
    keeps_lengths = keeps_lengths and np.array_equal(batch.all_lengths(), lengths[indices])  # type: ignore[index]
    ending = ending.seen_in(outputs, ending.n_steps if keeps_lengths else None)
    n_names = 0 if examples.has_numbers else len(examples.names or ())
    if 1 < (ending.width or 0) < n_names:
        raise ValueError(f"there are {n_names} classes, and the model has {ending.width} outputs")
    task = decide(ending, examples.targets, asked, examples.names is not None)
    if task.is_per_step and keeps_lengths:
        found = read_targets(examples.targets).all_lengths()
        check_lengths(lengths, found, f"in {examples.name}, sample")  # type: ignore[arg-type]
    return task


def try_out(model: Model, X: Any) -> Any:
    """The model's output, with its layers checked, and with no trace in logs or random numbers."""
    with keeping_random_state(), Observer().opened():  # so no twin of `jit` compiles for this alone
        return guarded(untimed(model)).predict(X)


def initialize_if_needed(
    model: Model, sets: Sequence[Examples], batch_size: int, asked: str | None, is_own_loss: bool
) -> None:
    """Give the model the values that it lacks, and leave the others as they are."""
    if all(map(has_all_values, model.walk())):
        return
    X, Y = sets[0].sample(batch_size)
    if any(map(_is_sized_by_targets, model.walk())):
        ending = ending_for(model, sets[0])
        with suppress(ValueError) if is_own_loss else ExitStack():
            tasks = [decide(ending, sets[0].targets, asked, sets[0].names is not None)]
            if tasks[0].form == "labels":  # a rare class may be only in the validation data
                ending = ending_for(model, sets[-1])
                tasks.append(decide(ending, sets[-1].targets, "cross_entropy"))
            n_names = 0 if sets[0].has_numbers else len(sets[0].names or ())
            width = max(n_names, *(task.width for task in tasks))
            Y = _blank_targets(len(Y), ProcessGroup(model).largest(ending.width or width))
        Y = Y[:, None] if getattr(Y, "ndim", 0) == 1 else Y
    else:
        Y = None
    initialize_missing(model, X, Y)


def check_same_names(model: Model, names: list[str] | None) -> None:
    checksum = zlib.crc32(repr(names).encode())
    ProcessGroup(model).check_same("the checksum of the class names", checksum)


def _is_sized_by_targets(layer: Model) -> bool:
    program = program_of(layer)
    has_weights = bool(layer.param_names) if program is None else "W" in layer.param_names
    return layer.has_dim("nO") is None and has_weights and stock_kind(layer) != "layernorm"


def _blank_targets(n_rows: int, width: int) -> Any:
    """Layers read only their width. Thinc would count the classes that a sample happens to hold."""
    checks.fits_in_memory(f"labels up to {width - 1:,}", 8 * width * n_rows)
    return np.zeros((n_rows, width), np.float32)


def check_trainable(model: Model) -> None:
    get_dt(model)
    check_gradient_kinds(model)
