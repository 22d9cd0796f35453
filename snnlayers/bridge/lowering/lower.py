"""`lower`: the one way from a Thinc model to a pure program."""

from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from thinc.api import Model

from ...core.types import Values
from ...programs.base import LayerProgram
from ...programs.layer import Keys, Layer, ModelProgram, Params
from ..models.freezing import frozen_names
from ..models.structure import program_of
from ..models.wrappers import must_be_called, unwrapped
from ..thinc_internals import forward_of
from ..values import dropout_rate, read_params

Rule: TypeAlias = Callable[[Model, "Lowering"], ModelProgram]

_RULES: dict[int, Rule] = {}
"""By the `id` of a `forward`, since that of a user's layer need not be hashable."""


class Untraceable(Exception):
    """The model cannot run as one program. The cause, if there is one, says why."""


def lowers(forward: Callable) -> Callable[[Rule], Rule]:
    """Register how the layers with this `forward`, which must be pure, become a program."""
    return lambda rule: _RULES.setdefault(id(forward), rule)


def has_rule(forward: Any) -> bool:
    return _RULES.get(id(unwrapped(forward))) is not None


class Lowering:
    """Numbers a model's layers as it meets them. A layer that it meets again keeps its number.

    Only code that is known to be pure is traced. A user's layer might draw random numbers or keep
    counts, and a trace would freeze those without a word. With a rule for the `unknown` ones, all
    are traced, and through any timer.
    """

    def __init__(self, unknown: Rule | None, with_timers: bool) -> None:
        self.unknown, self.with_timers = unknown, with_timers
        self.layers: list[Model] = []
        self.random_layers: set[int] = set()
        self._numbers: dict[int, int] = {}
        self._timers = count()

    def program(self, layer: Model, forward: Callable | None = None) -> ModelProgram:
        forward = forward or forward_of(layer)
        rule = _RULES.get(id(unwrapped(forward))) or self.unknown
        if rule is None:
            raise Untraceable
        if self.unknown is not None or not must_be_called(forward):
            return rule(layer, self)
        if not self.with_timers:
            raise Untraceable
        return self._wrapped(layer, forward)

    def _wrapped(self, layer: Model, wrapper: Any) -> ModelProgram:
        """A timer has `around`, which does its work as a program."""
        if getattr(wrapper, "is_traceable", False):
            return self.program(layer, wrapper.forward)
        if not hasattr(wrapper, "around"):
            raise Untraceable
        return wrapper.around(layer, self.program(layer, wrapper.forward), next(self._timers))

    def parts(self, layer: Model) -> tuple[ModelProgram, ...]:
        return tuple(map(self.program, layer.layers))

    def leaf(self, layer: Model, program: LayerProgram, n_inputs: int | None = None) -> Layer:
        number = self.number(layer)
        if program.is_random:
            self.random_layers.add(number)
        return Layer(program=program, number=number, n_inputs=n_inputs, name=layer.name)

    def number(self, layer: Model) -> int:
        number = self._numbers.setdefault(layer.id, len(self.layers))
        if number == len(self.layers):
            self.layers.append(layer)
        return number


class Lowered(NamedTuple):
    """A program, and the layers that hold its parameters."""

    program: ModelProgram
    layers: list[Model]
    random_layers: set[int]
    """The numbers of those that draw in prediction too."""
    name: str

    def read_params(self, is_train: bool) -> Params:
        return tuple([read_params(layer, is_train) for layer in self.layers])

    def draw_keys(self, is_train: bool, n_steps: int | None = None) -> Keys:
        """From NumPy's generator, which `fix_random_seed` seeds, and only for dropout or noise.

        With `n_steps`, each has a row for each of so many passes.
        """
        drawing = [
            number
            for number, layer in enumerate(self.layers)
            if number in self.random_layers or (is_train and _draws_in_training(layer))
        ]
        keys: list[Any] = [None] * len(self.layers)
        if drawing:
            drawn = np.random.randint(2**32, size=(n_steps or 1, len(drawing), 2), dtype=np.uint32)
            for place, number in enumerate(drawing):
                keys[number] = drawn[:, place] if n_steps else drawn[0, place]
        return tuple(keys)

    def add_gradients(self, gradients: Sequence[Values]) -> None:
        for layer, own in zip(self.layers, gradients, strict=True):
            frozen = frozen_names(layer)  # perhaps since the forward pass
            for name, gradient in own.items():
                if name not in frozen:
                    layer.inc_grad(name, gradient)

    def keep_statistics(self, statistics: Mapping[int, Values]) -> None:
        for number, own in statistics.items():
            for name, value in own.items():
                self.layers[number].set_param(name, np.array(value))  # type: ignore[arg-type]


def _draws_in_training(layer: Model) -> bool:
    program = program_of(layer)
    return dropout_rate(layer) is not None or (program is not None and program.draws_in_training)


def lower(
    model: Model,
    forward: Callable | None = None,
    unknown: Rule | None = None,
    with_timers: bool = False,
) -> Lowered:
    """`forward` stands in for the model's own, which may be a wrapper that is calling this."""
    lowering = Lowering(unknown, with_timers)
    return Lowered(
        lowering.program(model, forward), lowering.layers, lowering.random_layers, model.name
    )
