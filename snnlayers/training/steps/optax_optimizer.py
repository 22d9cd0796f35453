"""The host's side of an optimizer from optax."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from thinc.api import Model

from ...arrays import Host
from ...bridge.routes.functional import labelled, params_by_label
from ...bridge.updates import framework_shims
from ..schedules import Factors, factor_table
from .slots import Slot
from .update_rules import Entry, OptaxRule, Rule, Settings


class OptaxOptimizer:
    """Its state has no other home, and so is always current."""

    can_look_ahead = True

    def __init__(self, transformation: Any, model: Model) -> None:
        if any(map(framework_shims, model.walk())):
            raise ValueError("a wrapped framework's layer needs one of Thinc's optimizers")
        self.transformation, self.model = transformation, model
        self._shapes = jax.tree.map(np.shape, params_by_label(model))
        self.optax_state = transformation.init(jax.tree.map(jnp.asarray, params_by_label(model)))

    def watched(self) -> list[tuple[Any, Sequence[str]]]:
        return []

    def rule(self, slots: list[Slot]) -> Rule:
        places = {slot.key: place for place, slot in enumerate(slots)}
        entries = [
            Entry(label, name, shape, places.get((layer.id, name)))
            for label, layer in labelled(self.model).items()
            for name, shape in self._shapes[label].items()
        ]
        return OptaxRule(self.transformation, tuple(entries))

    def needs_reading(self, slots: list[Slot]) -> bool:
        return False

    def read(self, slots: list[Slot], put: Callable[[Host], Array]) -> None:
        self.optax_state = self._with_leaves(list(map(put, self.leaves())))

    def state(self, slots: list[Slot]) -> Any:
        return self.optax_state

    def settings(self, slots: list[Slot], factors: Sequence[Factors]) -> Host:
        table = np.zeros((len(factors), len(Settings._fields), len(slots)), np.float32)
        table[:, Settings._fields.index("step_size")] = factor_table(
            [slot.name for slot in slots], factors
        )
        return table

    def advance(self, slots: list[Slot], state: Any, n_steps: int) -> None:
        self.optax_state = state

    def write_back(self) -> None:
        self.restore(self.leaves())

    def leaves(self) -> list[Host]:
        """The state as plain arrays."""
        leaves = jax.tree.leaves(self.optax_state)
        return [np.array(jax.random.key_data(leaf) if _is_key(leaf) else leaf) for leaf in leaves]

    def restore(self, leaves: list[Host]) -> None:
        self.optax_state = self._with_leaves(list(map(np.array, leaves)))

    def describe(self) -> str:
        """Its settings cannot be read, so it is known by its first steps on made-up values."""
        params = {
            label: {name: jnp.ones((1,) * len(shape)) for name, shape in own.items()}
            for label, own in self._shapes.items()
        }
        state, moves = self.transformation.init(params), []
        for slope in (0.5, -30.0, 2.0):
            gradients = jax.tree.map(partial(jnp.multiply, slope), params)
            updates, state = self.transformation.update(gradients, state, params)
            moves.append(sum(float(leaf.sum()) for leaf in jax.tree.leaves(updates)))
        return f"one of optax's whose trial steps are {', '.join(f'{move:.4g}' for move in moves)}"

    def _with_leaves(self, leaves: list[Any]) -> Any:
        present, structure = jax.tree.flatten(self.optax_state)
        pairs = zip(present, leaves, strict=True)
        return jax.tree.unflatten(
            structure,
            [jax.random.wrap_key_data(new) if _is_key(old) else new for old, new in pairs],
        )


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def is_optax(optimizer: Any) -> bool:
    return all(callable(getattr(optimizer, name, None)) for name in ("init", "update"))


def check_optimizer(optimizer: Any) -> Any:
    if not (is_optax(optimizer) or hasattr(optimizer, "learn_rate")):
        raise TypeError(
            f"optimizer must be one of Thinc's, such as Adam(5e-3), or one of optax's; "
            f"got {optimizer!r}"
        )
    return optimizer
