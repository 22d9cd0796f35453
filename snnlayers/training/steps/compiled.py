"""Taking steps with the whole of each compiled."""

from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import jax
import numpy as np
from thinc.api import Model

from ...arrays import Host, aligned_empty
from ...bridge.batches.padding import Buckets, PaddedBatch
from ...bridge.batches.sequences import unpack
from ...bridge.lowering.lower import Lowered, Untraceable, lower
from ...bridge.memory import check_step
from ...bridge.routes.placement import Arguments
from ...bridge.tripwire import class_of
from ...bridge.values import trained_names
from ...kernels.dispatch import BACKEND
from ...programs.base import Options
from ...programs.layer import LayerParams, ModelProgram
from ...timing.stamps import can_stamp, reporting
from ..schedules import Factors
from ..tasks.losses import Metric
from ..tasks.objectives import BuiltIn
from ..tasks.rows import check_lengths
from ..tasks.targets import read_targets
from .compiling import compiled_step
from .program import Batches, Carried, Plan
from .residence import Residence, has_tied_arrays
from .slots import Slot

_MOST_STEPS, _MOST_BYTES, _MOST_WORK = 256, 16 * 2**20, 4e8
"""For one call: of batches, of their input, and of multiply-adds in each."""
_SECONDS_A_CALL = 0.05  # Ctrl-C and the progress bar wait for so long


class Taken(NamedTuple):
    """For each step that was taken, the loss and the metrics, and each slot's gradient norm."""

    scores: Host
    norms: Host
    slots: list[Slot]


class CompiledSteps:
    def __init__(
        self,
        model: Model,
        residence: Residence,
        loss: BuiltIn,
        metrics: Sequence[Metric],
        pads_batch: bool,
    ) -> None:
        self.model, self.residence, self.loss, self.metrics = model, residence, loss, metrics
        self.pads_batch, self._buckets = pads_batch, Buckets()
        self.pace = 1
        """How many steps to give the next call, from the time that the last one took."""
        self._can_time = residence.placement.partition is None and can_stamp()
        self._refused: set[tuple] = set()
        self._fitting: set[tuple] = set()

    def most_at_once(self, batch: Host) -> int:
        """For how many such batches a call has room. Only small steps gain from more than one."""
        residence, layers = self.residence, list(self.model.walk())
        if residence.placement.partition is not None or not residence.optimizer.can_look_ahead:
            return 1
        n_values = sum(layer.get_param(name).size for layer in layers for name in layer.param_names)
        if batch.ndim > 3 or n_values * (batch.size // max(1, batch.shape[-1])) > _MOST_WORK:
            return 1
        return max(1, min(_MOST_STEPS, _MOST_BYTES // max(1, batch.nbytes)))

    def take(
        self,
        X: Any,
        targets: Any,
        factors: Sequence[Factors],
        room: int,
        meanwhile: Callable[[], None] | None,
    ) -> Taken | None:
        """A step for each factor on the rate, on equal shares of the samples.

        It stops before a step that would go wrong. With None, this model or this batch cannot be
        compiled whole. Either way the stages can take that step, or say what is wrong with it.
        """
        residence, count = self.residence, len(factors)
        if class_of(self.model) is not Model:  # a subclass may do more in its `finish_update`
            return None
        with residence.lock:
            try:
                lowered = lower(self.model, with_timers=self._can_time)
                padded, truths = self._laid_out(lowered.program, X, targets, room)
            except (Untraceable, TypeError, ValueError):
                return None
            layers, shape = lowered.layers, (len(padded.x) // count, *padded.x.shape[1:])
            if (case := (shape, padded.x.dtype, truths.shape[1:])) in self._refused:
                return None
            if shape not in self._fitting:
                check_step(layers, shape)
                self._fitting.add(shape)
            slots = [Slot(layer, name) for layer in layers for name in trained_names(layer)]
            is_away = not residence.holds(layers) or residence.optimizer.needs_reading(slots)
            if is_away and (not slots or has_tied_arrays(layers) or _has_gradients(layers)):
                return None
            keys = lowered.draw_keys(is_train=True, n_steps=count if room > 1 else None)
            placed = residence.placement.place((), padded, keys, flag=is_away)
            if placed.any_flag:  # all processes move in together
                residence.move_in(layers, slots)

            plan, arguments = (
                self._plan(lowered, slots),
                self._arguments(layers, slots, placed, truths, factors, room),
            )
            try:
                step = compiled_step(plan, room > 1, *arguments)
            except (TypeError, ValueError, IndexError):
                self._refused.add(case)
                return None
            if meanwhile is not None:
                meanwhile()
            with reporting(plan.program, self.model, padded, count):
                figures, y = self._run(plan, partial(step, *arguments), layers, slots, count)
        scores, norms = np.split(figures, [1 + len(plan.metrics)], axis=1)
        if plan.gives_outputs:
            scores = self._with_own_metrics(scores, placed.fetch(y), padded, targets, count, room)
        return Taken(scores, norms, slots)

    def _laid_out(
        self, program: ModelProgram, X: Any, targets: Any, room: int
    ) -> tuple[PaddedBatch, Host]:
        batch, given = unpack(X), read_targets(targets)
        if batch.lengths is not None and not program.takes_lengths:
            raise Untraceable
        program.check_values(batch.data)
        may_pad = self.pads_batch and room == 1 and self.residence.placement.partition is None
        padded = PaddedBatch(batch, program, self._buckets, may_pad)
        is_per_step = self.loss.task.is_per_step
        if len(given.data) != len(batch.data) or (
            given.lengths is not None and not padded.keeps_steps
        ):
            raise Untraceable
        if is_per_step and padded.keeps_steps:
            check_lengths(batch.all_lengths(), given.all_lengths())
        return padded, padded.like_output(given.data.astype(np.float32, copy=False), is_per_step)

    def _arguments(
        self,
        layers: list[Model],
        slots: list[Slot],
        placed: Arguments,
        truths: Host,
        factors: Sequence[Factors],
        room: int,
    ) -> tuple:
        """Those of `one_step` or, with room for more, of `many_steps`."""
        residence, count = self.residence, len(factors)
        params = [residence.read_params(layer) for layer in layers]
        values, statistics = (
            [residence.values[slot.key] for slot in slots],
            [own.statistics for own in params],
        )
        carried = Carried(values, tuple(statistics), residence.optimizer.state(slots))
        others = tuple([LayerParams({}, {}, *own[2:]) for own in params])
        settings = residence.optimizer.settings(slots, factors)
        if room == 1:
            return (
                others,
                carried,
                Batches(placed.x, placed.lengths, placed.send(truths), placed.keys, settings[0]),
            )
        samples = placed.x, placed.lengths, truths
        by_step = jax.tree.map(lambda rows: rows.reshape(count, -1, *rows.shape[1:]), samples)
        batches = Batches._make((*by_step, placed.keys, settings))
        return others, carried, jax.tree.map(partial(_with_room, room), batches), np.int32(count)

    def _run(
        self, plan: Plan, step: Callable, layers: list[Model], slots: list[Slot], count: int
    ) -> tuple[Host, Any]:
        """The figures of the steps that were taken, and any outputs."""
        start, n_scores = perf_counter(), 1 + len(plan.metrics)
        after, outcome = step()
        figures = np.atleast_2d(np.asarray(outcome.figures))[:count]
        self.pace = max(1, int(_SECONDS_A_CALL * count / (perf_counter() - start)))
        is_sound = np.isfinite(figures[:, 0] + figures[:, n_scores:].sum(axis=1))
        figures = figures[: count if is_sound.all() else is_sound.argmin()]
        self._keep(layers, slots, after, len(figures))
        return figures, outcome.outputs

    def _plan(self, lowered: Lowered, slots: list[Slot]) -> Plan:
        placement, numbers = (
            self.residence.placement,
            {layer.id: n for n, layer in enumerate(lowered.layers)},
        )
        metrics = tuple([metric for metric in self.metrics if isinstance(metric, BuiltIn)])
        return Plan(
            lowered.program,
            Options(True, BACKEND.get(), placement.partition, for_thinc=True),
            placement,
            tuple([(numbers[slot.layer.id], slot.name) for slot in slots]),
            tuple([slot.kind for slot in slots]),
            self.residence.optimizer.rule(slots),
            self.loss,
            metrics,
            len(metrics) < len(self.metrics),
        )

    def _with_own_metrics(
        self, scores: Host, y: Host, padded: PaddedBatch, targets: Any, count: int, room: int
    ) -> Host:
        """The user's metrics, which come after ours, are worked out on the host."""
        own = [metric for metric in self.metrics if not isinstance(metric, BuiltIn)]
        outputs = padded.output(y if room == 1 else y[:count].reshape(-1, *y.shape[2:]))
        size = len(targets) // count
        parts = (
            [(outputs, targets)]
            if count == 1
            else [
                (outputs[n : n + size], targets[n : n + size]) for n in range(0, len(targets), size)
            ]
        )
        found = [[metric(*pair) for metric in own] for pair in parts[: len(scores)]]
        return np.hstack([scores, np.reshape(found, (len(scores), len(own)))])

    def _keep(self, layers: list[Model], slots: list[Slot], after: Carried, n_steps: int) -> None:
        values = self.residence.values
        for slot, value in zip(slots, after.values, strict=True):
            values[slot.key] = value
        for layer, statistics in zip(layers, after.statistics, strict=True):
            for name, value in statistics.items():
                values[layer.id, name] = value
        self.residence.optimizer.advance(slots, after.optimizer, n_steps)


def _has_gradients(layers: list[Model]) -> bool:
    """The user's own backprop may have left some for the next update."""
    return any(layer.get_grad(name).any() for layer in layers for name in layer.grad_names)


def _with_room(room: int, rows: Host) -> Host:
    if len(rows) == room:
        return rows
    roomy = aligned_empty((room, *rows.shape[1:]), rows.dtype)
    roomy[: len(rows)] = rows
    return roomy
