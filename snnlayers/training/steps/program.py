"""Forward pass, loss, backward pass, optimizer and bounds as one pure function."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ...bridge.routes.placement import Placement
from ...core.gradients import adding_to_loss
from ...core.quantities import Quantity
from ...core.types import Values
from ...programs.base import Options
from ...programs.layer import Keys, ModelProgram, Params
from ...programs.nested import Chain, lengths_for
from ..tasks.objectives import BuiltIn
from ..tasks.rows import TracedOutput
from .update_rules import Rule, update


class Plan(NamedTuple):
    """What is fixed about a step. `slots` has a layer's number and a name for what is trained."""

    program: ModelProgram
    options: Options
    placement: Placement
    slots: tuple[tuple[int, str], ...]
    kinds: tuple[Quantity, ...]
    rule: Rule
    loss: BuiltIn
    metrics: tuple[BuiltIn, ...]
    gives_outputs: bool


class Carried(NamedTuple):
    values: list[Array]
    statistics: tuple[Values, ...]
    optimizer: Any


class Batches(NamedTuple):
    """What comes in at each step. For many steps, each array has one more axis in front."""

    x: Any
    lengths: Any
    targets: Any
    keys: Keys
    settings: Any


class Outcome(NamedTuple):
    figures: Array
    """The loss, the metrics and the gradients' norms. A step needs a finite loss and norms."""
    outputs: Array | None


def one_step(
    plan: Plan, others: Params, carried: Carried, batch: Batches
) -> tuple[Carried, Outcome, Array]:
    """`others` are the values that no step changes. Also says whether the step was taken."""

    def forward(values: list[Array]) -> tuple[Array, Any]:
        params = [
            own._replace(trained={}, statistics=s)
            for own, s in zip(others, carried.statistics, strict=True)
        ]
        for (number, name), value in zip(plan.slots, values, strict=True):
            params[number].trained[name] = value
        # As a part of a chain, the model has its input checked like any other part.
        result = Chain(parts=(plan.program,)).apply(
            tuple(params), (), batch.x, batch.lengths, batch.keys, plan.options
        )
        y = result.y if result.penalty is None else adding_to_loss(result.y, result.penalty)
        return y, result.statistics

    y, pull_back, statistics = jax.vjp(forward, carried.values, has_aux=True)
    outputs = TracedOutput(
        y, lengths_for(y, batch.x if plan.program.keeps_time else None, batch.lengths)
    )
    gradient, loss = plan.loss(outputs, batch.targets)
    (gradients,) = plan.placement.summed(pull_back(gradient.data.astype(y.dtype)))
    values, optimizer, norms = update(
        plan.rule, plan.kinds, carried.values, gradients, carried.optimizer, batch.settings
    )

    is_sound = jnp.isfinite(loss + norms.sum())
    after = Carried(
        values, tuple(statistics.get(n, own) for n, own in enumerate(carried.statistics)), optimizer
    )
    scores = jnp.array(
        [loss, *(metric(outputs, batch.targets) for metric in plan.metrics)], jnp.float32
    )
    figures = plan.placement.summed(jnp.concatenate([scores, norms]))
    after = jax.tree.map(partial(jnp.where, is_sound), after, carried)
    return (
        plan.placement.summed(after),
        Outcome(figures, plan.placement.by_rows(y) if plan.gives_outputs else None),
        is_sound,
    )


def many_steps(
    plan: Plan, others: Params, carried: Carried, batches: Batches, count: Array
) -> tuple[Carried, Outcome]:
    """The first `count` steps, or as far as one that is not taken. Their number changes no bit."""
    first = jax.tree.map(lambda rows: rows[0], batches)
    shapes = jax.eval_shape(lambda: one_step(plan, others, carried, first)[1])
    room = jax.tree.map(lambda one: jnp.zeros((len(batches.x), *one.shape), one.dtype), shapes)

    def take_one(loop: tuple) -> tuple:
        index, _, carried, outcomes = loop
        batch = jax.tree.map(
            lambda rows: jax.lax.dynamic_index_in_dim(rows, index, keepdims=False), batches
        )
        carried, outcome, is_sound = one_step(plan, others, carried, batch)
        store = partial(jax.lax.dynamic_update_index_in_dim, index=index, axis=0)
        return index + 1, is_sound, carried, jax.tree.map(store, outcomes, outcome)

    return jax.lax.while_loop(
        lambda loop: loop[1] & (loop[0] < count), take_one, (0, True, carried, room)
    )[2:]
