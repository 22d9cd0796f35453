"""What tells one training run from another, as plain data that a checkpoint can hold."""

import hashlib
import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from thinc.api import Model

from ...bridge.models.structure import program_of
from ...data import HeidelbergFile
from ...io.descriptions import describe_layer
from ...timing.names import kind_of
from ..tasks.batches import Examples
from ..tasks.loaders import Loaded
from ..tasks.objectives import name_of
from ..tasks.targets import with_marks
from .replay import replayable

OPTIMIZER_SETTINGS = ("learn_rate", "b1", "b2", "eps", "L2", "grad_clip")
_OPTIMIZER_KINDS = ("use_radam", "L2_is_weight_decay", "rates")
_NOT_SETTINGS = ("factory", "has_own_dt", "loss")


class Identity:
    """Facts about a call of `fit`, each under the name by which a difference is reported.

    `origin` stands for all that may differ when a killed script is started again, and that makes a
    finished run another one: the seed, the first weights, and the numbers that functions refer to.
    """

    def __init__(
        self,
        model: Model,
        optimizer: Any,
        sets: Sequence[Examples],
        plan: dict[str, int],
        options: Mapping[str, Any],
    ) -> None:
        self.model, self.optimizer, self.plan = model, optimizer, plan
        self.loaders = [part.data for part in sets if isinstance(part, Loaded)]
        self._of_the_call = {name: _describe(option) for name, option in options.items()}
        self._of_the_call |= {f"the {part.name} data": _digest_data(part) for part in sets}
        weights = [node.get_param(name) for node in model.walk() for name in node.param_names]
        numbers = repr([_outside_numbers(option) for option in options.values()])
        self.origin = _digest([*np.random.get_state()[1:3], *weights, numbers.encode()])  # type: ignore[index]

    def facts(self) -> dict[str, str]:
        """As they are now, which a callback may have changed."""
        return self._of_the_call | describe_layers(self.model) | self._of_the_optimizer()

    def _of_the_optimizer(self) -> dict[str, str]:
        names = *OPTIMIZER_SETTINGS, *_OPTIMIZER_KINDS
        facts = {name: str(getattr(self.optimizer, name, None)) for name in names}
        facts |= {name: replay.describe() for name, replay in replayable(self.optimizer).items()}
        facts["use_averages"] = str(getattr(self.optimizer, "averages", None) is not None)
        if hasattr(self.optimizer, "optax_state"):
            facts["kind"] = self.optimizer.describe()
        return {f"the optimizer's {name}": fact for name, fact in facts.items()}


def describe_layers(model: Model) -> dict[str, str]:
    nodes = list(model.walk(order="dfs_pre"))
    kinds = [node.attrs.get("factory") or kind_of(node) for node in nodes]
    facts = {"the layers": ", ".join(kinds).replace("snnlayers.", "").replace(".v1", "")}
    for number, node in enumerate(node for node in nodes if not node.layers):
        for name, value in _settings(node):
            facts[f"{name} of layer {number + 1} ({node.name})"] = value
    return facts


def _settings(layer: Model) -> Iterator[tuple[str, str]]:
    yield from ((name, str(layer.maybe_get_dim(name))) for name in layer.dim_names)
    for name, value in layer.attrs.items():
        is_plain = isinstance(value, bool | int | float | str | list | tuple) and value != []
        if is_plain and name not in _NOT_SETTINGS:
            yield name, str(list(value) if isinstance(value, tuple) else value)
    if (program := program_of(layer)) is not None:
        yield from _flattened("", describe_layer(layer))
        fixed, kinds = layer.attrs["fixed"].items(), program.quantities.items()
        from_the_start = {name for name, kind in kinds if not kind.is_setting}  # by seed or sample
        chosen = {k: v for k, v in fixed if k not in from_the_start}
        for name, value in (chosen | layer.attrs.get("given", {})).items():
            yield name, f"{float(value):g}" if value.ndim == 0 else _digest([value])


def _flattened(name: str, data: Any) -> Iterator[tuple[str, str]]:
    """An object's arguments go by their own names."""
    match data:
        case {"factory": kind, "arguments": arguments} | {"class": kind, "arguments": arguments}:
            yield name or "the kind", kind
            others = {k: v for k, v in data.items() if k not in ("factory", "class", "arguments")}
            for key, value in (arguments | others).items():
                yield from _flattened(key, value)
        case _:
            yield name, str(data)


def _describe(option: Any) -> str:
    """A function is known by its name and by what is written in it."""
    if isinstance(option, Mapping):
        return str({name: _describe(one) for name, one in option.items()})
    if isinstance(option, list | tuple | np.ndarray):
        return str(list(map(_describe, option)))
    if isinstance(option, partial):
        return (
            f"{_describe(option.func)} with {_numbers([*option.args, *option.keywords.values()])}"
        )
    if not inspect.isfunction(option):
        settings = _numbers(getattr(option, "__dict__", {}).values())
        return f"{name_of(option)} {settings}" if callable(option) else str(option)
    return f"{option.__name__} {[*option.__code__.co_names, *_numbers(option.__code__.co_consts)]}"


def _outside_numbers(option: Any) -> list[Any]:
    if isinstance(option, Mapping | list | tuple):
        return list(
            map(_outside_numbers, option.values() if isinstance(option, Mapping) else option)
        )
    if not inspect.isfunction(option):
        return []
    known = inspect.getclosurevars(option)
    values = (known.nonlocals | known.globals).items()  # type: ignore[operator]
    return _numbers([*(option.__defaults__ or ()), *(value for _, value in sorted(values))])


def _numbers(values: Iterable[Any]) -> list[Any]:
    return [value for value in values if isinstance(value, int | float)]


def _digest_data(examples: Examples) -> str:
    inputs, targets = examples.inputs, examples.targets
    if isinstance(examples, Loaded):  # it may shuffle and change its samples
        return f"{len(examples)} loaded samples of {inputs[0].shape[-1]} features"
    if isinstance(inputs, HeidelbergFile):
        with inputs.path.open("rb") as file:
            content = hashlib.file_digest(file, "sha256").digest()
        options = inputs.shape, inputs.clock, inputs.ms_per_unit, inputs.pool
        inputs = [content, repr(options).encode()]
    parts = [part if isinstance(part, list) else [part] for part in (inputs, targets)]
    return _digest([*parts[0], *parts[1]])


def _digest(arrays: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for array in (np.asarray(with_marks(array)) for array in arrays):
        digest.update(f"{array.shape} {array.dtype}".encode())
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return f"checksum {digest.hexdigest()[:12]}"
