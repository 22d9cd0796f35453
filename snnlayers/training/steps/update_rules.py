"""The optimizer's part of a step, as pure functions of lists with an array for each parameter."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jax import Array

from ...core.quantities import Quantity
from ...core.types import Values


class Settings(NamedTuple):
    """Those of one step, each with a value for each parameter. The host works them out."""

    step_size: Any
    b1: Any
    b2: Any
    eps: Any
    L2: Any
    decay: Any
    clip: Any
    is_adaptive: Any
    average_share: Any


class Moments(NamedTuple):
    """What Thinc's optimizer keeps for one parameter. It may lack any of them."""

    mom1: Any
    mom2: Any
    averages: Any


class Rule:
    def prepared(
        self, gradients: list[Array], weights: list[Array], settings: Settings
    ) -> list[Array]:
        return gradients

    def moved(
        self,
        weights: list[Array],
        gradients: list[Array],
        norms: list[Array],
        state: Any,
        settings: Settings,
    ) -> tuple[list[Array], Any]:
        raise NotImplementedError

    def averaged(self, state: Any, values: list[Array], settings: Settings) -> Any:
        return state


@dataclass(frozen=True)
class ThincRule(Rule):
    """Thinc's `Adam`, `RAdam` and `SGD`, which treat each parameter apart."""

    has_moments: bool
    adds_L2: bool
    """Whether `L2` goes into the gradient, and is not a decay of the weights."""

    def prepared(
        self, gradients: list[Array], weights: list[Array], settings: Settings
    ) -> list[Array]:
        if not self.adds_L2:
            return gradients
        return [
            g + settings.L2[i] * w for i, (g, w) in enumerate(zip(gradients, weights, strict=True))
        ]

    def moved(
        self,
        weights: list[Array],
        gradients: list[Array],
        norms: list[Array],
        state: Any,
        settings: Settings,
    ) -> tuple[list[Array], Any]:
        moved, after = [], []
        for place, (weight, gradient, moments) in enumerate(
            zip(weights, gradients, state, strict=True)
        ):
            own = Settings._make(values[place] for values in settings)
            direction = gradient * jnp.where(norms[place] >= own.clip, own.clip / norms[place], 1)
            if self.has_moments:
                mom1 = optax.tree.update_moment(direction, moments.mom1, own.b1, 1)
                mom2 = optax.tree.update_moment(direction, moments.mom2, own.b2, 2)
                moments = moments._replace(mom1=mom1, mom2=mom2)
                direction = mom1 / jnp.where(own.is_adaptive, jnp.sqrt(mom2) + own.eps, 1)
            weight = weight - own.step_size * direction
            moved.append(weight - own.decay * weight)
            after.append(moments)
        return moved, after

    def averaged(self, state: Any, values: list[Array], settings: Settings) -> Any:
        def blended(moments: Moments, value: Array, share: Array) -> Moments:
            return moments._replace(
                averages=optax.incremental_update(value, moments.averages, share)
            )

        return [
            moments
            if moments.averages is None
            else blended(moments, value, settings.average_share[place])
            for place, (moments, value) in enumerate(zip(state, values, strict=True))
        ]


class Entry(NamedTuple):
    """A parameter in the tree that optax sees. One that is frozen has no `place` in the lists."""

    label: str
    name: str
    shape: tuple[int, ...]
    place: int | None


@dataclass(frozen=True)
class OptaxRule(Rule):
    """It is given the tree of `to_jax`, so its masks can go by the same keys."""

    transformation: Any
    entries: tuple[Entry, ...]

    def as_tree(self, arrays: list[Any]) -> dict[str, Values]:
        tree: dict[str, Values] = {}
        for label, name, shape, place in self.entries:
            tree.setdefault(label, {})[name] = (
                jnp.zeros(shape, jnp.float32) if place is None else arrays[place]
            )
        return tree

    def moved(
        self,
        weights: list[Array],
        gradients: list[Array],
        norms: list[Array],
        state: Any,
        settings: Settings,
    ) -> tuple[list[Array], Any]:
        updates, state = self.transformation.update(
            self.as_tree(gradients), state, self.as_tree(weights)
        )
        moved = list(weights)
        for label, name, _, place in self.entries:
            if place is not None:
                update = settings.step_size[place] * updates[label][name]
                moved[place] = optax.apply_updates(weights[place], update)
        return moved, state


def update(
    rule: Rule,
    kinds: tuple[Quantity, ...],
    values: list[Array],
    gradients: list[Array],
    state: Any,
    table: Array,
) -> tuple[list[Array], Any, Array]:
    """The new values and state, and each gradient's norm. `table` holds the `Settings` as rows."""
    settings = Settings._make(table)
    views = [
        kind.for_optimizer(*pair) for kind, *pair in zip(kinds, values, gradients, strict=True)
    ]
    weights = [weight for weight, _ in views]
    gradients = rule.prepared([gradient for _, gradient in views], weights, settings)
    norms = [jnp.sqrt(jnp.vdot(gradient, gradient, precision="highest")) for gradient in gradients]
    moved, state = rule.moved(weights, gradients, norms, state, settings)
    values = [kind.after_step(*pair) for kind, *pair in zip(kinds, values, moved, strict=True)]
    return values, rule.averaged(state, values, settings), jnp.array(norms, jnp.float32)
