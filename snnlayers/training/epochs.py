"""One epoch of training."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays import Host
from .steps.stepper import Stepper
from .tasks.batches import Examples


def run_epoch(
    stepper: Stepper,
    examples: Examples,
    sizes: list[int],
    factor_at: Callable[[float], float],
    augment: Callable[[Any], Any] | None,
    tick: Callable[[int], Any],
    when: str,
) -> Host:
    """The sums of the loss and the metrics over the samples.

    `factor_at` gives the factor on the rate from the share of the epoch that is done.
    """
    order, starts = np.random.permutation(len(examples)), np.cumsum([0, *sizes]).tolist()
    n_alike = sizes.count(sizes[0]) if sizes[0] == max(sizes) else 0
    is_plain = augment is None and all(
        isinstance(part, np.ndarray) for part in (examples.inputs, examples.targets)
    )
    most = (
        min(n_alike, stepper.most_at_once(examples.take(order[: sizes[0]])[0])) if is_plain else 1
    )
    totals: Any = 0.0
    done = 0
    while done < len(sizes):
        room = max(1, most) if done < n_alike else 1
        count = min(room, stepper.pace, max(1, n_alike - done))
        X, targets = examples.take(order[starts[done] : starts[done + count]])
        factors = [factor_at((done + step) / len(sizes)) for step in range(count)]
        scores = stepper.take(X if augment is None else augment(X), targets, factors, room, when)
        totals += sizes[done] * scores.sum(axis=0, dtype=float)
        done += len(scores)
        tick(len(scores))
    return totals
