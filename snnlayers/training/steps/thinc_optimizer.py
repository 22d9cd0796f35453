"""The host's side of one of Thinc's optimizers: its settings for each step, and its state."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
from jax import Array
from thinc.api import Optimizer

from ...arrays import Host
from ...bridge.tripwire import class_of
from ..checkpoints.identity import OPTIMIZER_SETTINGS
from ..checkpoints.replay import replayable
from ..rates import LearnRates
from ..schedules import Factors, factor_table
from .slots import Slot
from .update_rules import Moments, Rule, Settings, ThincRule

_SCHEDULED = attrgetter(*OPTIMIZER_SETTINGS)


class ThincOptimizer:
    """While its state is on the device, the tables of the Thinc optimizer are out of date."""

    def __init__(self, given: Any) -> None:
        self.given, self.inner = given, given.optimizer if isinstance(given, LearnRates) else given
        self._held: dict[tuple[int, str], tuple[Moments, int]] = {}

    @staticmethod
    def can_stand_for(optimizer: Any) -> bool:
        inner = optimizer.optimizer if type(optimizer) is LearnRates else optimizer
        return class_of(inner) is Optimizer and bool(
            inner.use_radam or inner.b1 > 0 or not inner.b2
        )

    @property
    def can_look_ahead(self) -> bool:
        """A generator of the user's may depend on how training goes."""
        return all(replay.is_foreseeable for replay in replayable(self.inner).values())

    def watched(self) -> list[tuple[Any, Sequence[str]]]:
        return [(self.inner, (*Moments._fields, "nr_update"))]

    @property
    def has_moments(self) -> bool:
        return bool(self.inner.use_radam or (self.inner.b1 > 0 and self.inner.b2 > 0))

    def rule(self, slots: list[Slot]) -> Rule:
        return ThincRule(self.has_moments, adds_L2=not self.inner.L2_is_weight_decay)

    def needs_reading(self, slots: list[Slot]) -> bool:
        return any(slot.key not in self._held for slot in slots)

    def read(self, slots: list[Slot], put: Callable[[Host], Array]) -> None:
        inner = self.inner
        tables = (inner.mom1, inner.mom2) if self.has_moments else (None, None)
        for slot in slots:
            shape = slot.layer.get_param(slot.name).shape
            arrays = [
                None
                if table is None
                else put(np.reshape(table.get(slot.key, np.zeros(shape, np.float32)), shape))
                for table in (*tables, inner.averages)
            ]
            self._held[slot.key] = Moments._make(arrays), inner.nr_update.get(slot.key, 0)

    def state(self, slots: list[Slot]) -> list[Moments]:
        return [self._held[slot.key][0] for slot in slots]

    def settings(self, slots: list[Slot], factors: Sequence[Factors]) -> Host:
        """(steps, `Settings`, slots). The schedules stay where they are, until `advance`."""
        now, ahead = _SCHEDULED(self.inner), len(factors)
        scheduled = np.tile(np.array(now, float), (ahead, 1))
        if ahead > 1:
            for name, replay in replayable(self.inner).items():
                scheduled[1:, OPTIMIZER_SETTINGS.index(name)] = replay.next_values(ahead - 1)
        rate, b1, b2, eps, L2, clip = scheduled.T[:, :, None]
        rate = rate * factor_table([slot.name for slot in slots], factors)
        if isinstance(self.given, LearnRates):
            rate = rate * [self.given.scale_of(slot.key) for slot in slots]
        count = np.arange(1, ahead + 1)[:, None] + [self._held[slot.key][1] for slot in slots]
        correction, is_adaptive = self._corrections(b1, b2, count)
        share = np.maximum(9 / (10 + count), 1e-4)
        # As in `OwnSteps`, the average of a delay starts at its first value and not at 0.
        share[(count == 1) & [slot.kind.has_own_step for slot in slots]] = 1
        decay = rate * L2 * self.inner.L2_is_weight_decay
        table = np.empty((ahead, len(Settings._fields), len(slots)), np.float32)
        columns = Settings(
            rate * correction,
            b1,
            b2,
            eps,
            L2,
            decay,
            np.where(clip, clip, np.inf),
            is_adaptive,
            share,
        )
        for row, values in enumerate(columns):
            table[:, row] = values
        return table

    def _corrections(self, b1: Host, b2: Host, count: Host) -> tuple[Any, Any]:
        """The factor on the rate, and whether to divide by the second moment."""
        if not self.inner.use_radam:
            return np.sqrt(1 - b2**count) / (1 - b1**count) if b2.any() else 1, True
        count = count + 1  # Thinc's RAdam counts its steps from 2
        longest, left = 2 / (1 - b2) - 1, b2**count
        span = longest - 2 * count * left / (1 - left)
        trust = (
            (1 - left) * (span - 4) * (span - 2) * longest / ((longest - 4) * (longest - 2) * span)
        )
        return np.sqrt(np.where(span >= 5, trust, 1)) / (1 - b1**count), span >= 5

    def advance(self, slots: list[Slot], state: list[Moments], n_steps: int) -> None:
        for slot, moments in zip(slots, state, strict=True):
            self._held[slot.key] = moments, self._held[slot.key][1] + n_steps
        for _ in range(n_steps if self.inner.schedules else 0):
            self.inner.step_schedules()

    def write_back(self) -> None:
        held, self._held = self._held, {}
        for key, (moments, count) in held.items():
            if not count:
                continue
            self.inner.nr_update[key] = count
            for name, value in moments._asdict().items():
                if value is not None:  # Thinc keeps its moments flat
                    getattr(self.inner, name)[key] = np.array(value).reshape(
                        value.shape if name == "averages" else -1
                    )
