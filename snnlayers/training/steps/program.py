"""Forward pass, loss, backward pass, optimizer and bounds as one pure function."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.sharding import PartitionSpec

from ...bridge.routes.placement import Placement
from ...core.gradients import adding_to_loss
from ...core.partition import AXIS
from ...core.quantities import Quantity
from ...core.types import Values
from ...programs.base import Options
from ...programs.layer import Keys, ModelProgram, Params
from ...programs.nested import Chain, lengths_for
from ...timing.stamps import stamp_optimizer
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


class Slopes(NamedTuple):
    """What a forward and a backward pass find."""

    gradients: list[Array]
    scores: Array
    statistics: dict[int, Values]
    y: Array


def one_step(
    plan: Plan, others: Params, carried: Carried, batch: Batches
) -> tuple[Carried, Outcome, Array]:
    """`others` are the values that no step changes. Also says whether the step was taken."""
    placement = plan.placement
    looks_across = any(carried.statistics) or any(own.rate_penalty is not None for own in others)
    is_separable = plan.program.has_separate_rows and not looks_across
    find = (
        _find_on_each_device if placement.partition is not None and is_separable else _find_slopes
    )
    gradients, scores, statistics, y = find(plan, others, carried, batch)
    gradients = stamp_optimizer(plan.program, gradients, is_end=False)
    values, optimizer, norms = update(
        plan.rule,
        plan.kinds,
        carried.values,
        placement.summed(gradients),
        carried.optimizer,
        batch.settings,
    )

    is_sound = jnp.isfinite(scores[0] + norms.sum())
    running = tuple(statistics.get(number, own) for number, own in enumerate(carried.statistics))
    after = jax.tree.map(partial(jnp.where, is_sound), Carried(values, running, optimizer), carried)
    after = stamp_optimizer(plan.program, after, is_end=True)
    after, figures = placement.summed((after, jnp.concatenate([scores, norms])))
    return after, Outcome(figures, placement.by_rows(y) if plan.gives_outputs else None), is_sound


def _find_slopes(plan: Plan, others: Params, carried: Carried, batch: Batches) -> Slopes:
    def forward(values: list[Array]) -> tuple[Array, Any]:
        params = [
            own._replace(trained={}, statistics=s)
            for own, s in zip(others, carried.statistics, strict=True)
        ]
        for (number, name), value in zip(plan.slots, values, strict=True):
            params[number].trained[name] = value
        # As a part of a chain, the model has its input checked like any other part.
        model = Chain(parts=(plan.program,))
        result = model.apply(tuple(params), (), batch.x, batch.lengths, batch.keys, plan.options)
        y = result.y if result.penalty is None else adding_to_loss(result.y, result.penalty)
        return y, result.statistics

    y, pull_back, statistics = jax.vjp(forward, carried.values, has_aux=True)
    outputs = _with_lengths(plan, y, batch)
    gradient, loss = plan.loss(outputs, batch.targets)
    scores = [loss, *(metric(outputs, batch.targets) for metric in plan.metrics)]
    (gradients,) = pull_back(gradient.data.astype(y.dtype))
    return Slopes(gradients, jnp.array(scores, jnp.float32), statistics, y)


def _find_on_each_device(plan: Plan, others: Params, carried: Carried, batch: Batches) -> Slopes:
    """For samples that do not affect each other. One message sums all, as each one waits."""
    alone = plan._replace(options=plan.options._replace(mesh=None))

    def on_one(others: Params, carried: Carried, batch: Batches) -> Slopes:
        keys = jax.tree.map(partial(jax.random.fold_in, data=jax.lax.axis_index(AXIS)), batch.keys)
        found = _find_slopes(alone, others, carried, batch._replace(keys=keys))
        given = _with_lengths(plan, found.y, batch), batch.targets
        counts = jnp.array([one.count(*given) for one in (plan.loss, *plan.metrics)], jnp.float32)
        sums = [_times(counts[0], mean) for mean in found.gradients], _times(counts, found.scores)
        message, restore = ravel_pytree((*sums, counts))
        gradients, scores, counts = restore(jax.lax.psum(message, AXIS))
        counts += counts == 0
        return Slopes([total / counts[0] for total in gradients], scores / counts, {}, found.y)

    assert plan.placement.partition is not None
    whole, rows = PartitionSpec(), PartitionSpec(AXIS)
    specs: Any = {
        "in_specs": (whole, whole, Batches(rows, rows, rows, whole, whole)),  # type: ignore[arg-type]
        "out_specs": Slopes(whole, whole, whole, rows),  # type: ignore[arg-type]
    }
    on_all = jax.shard_map(on_one, mesh=plan.placement.partition.mesh, check_vma=False, **specs)
    return on_all(others, carried, batch)


def _times(count: Array, mean: Array) -> Array:
    return jnp.where(count > 0, count * mean, 0)


def _with_lengths(plan: Plan, y: Array, batch: Batches) -> TracedOutput:
    return TracedOutput(
        y, lengths_for(y, batch.x if plan.program.keeps_time else None, batch.lengths)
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
