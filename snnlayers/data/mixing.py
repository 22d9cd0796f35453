"""Making new samples out of two, for `fit(augment=...)`. Each gives `(X, targets)`.

Integer targets are labels, for each sample or each step. Mixed, they become rows of chances for
`n_classes`, which `fit` needs not be told. Other targets are mixed as they are.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import checks
from ..arrays import Host, numpy_for
from .augment import like, samples_of


def mixup(
    X: Any, targets: Any, alpha: float = 0.2, n_classes: int | None = None
) -> tuple[Any, Any]:
    """Add a share of another sample, from `Beta(alpha, alpha)`, after Zhang and others (2018)."""
    checks.positive("alpha", alpha)
    if len(X) and np.ndim(X[0]) == 1:  # rows are sequences of one step
        mixed, targets = mixup(np.asarray(X)[:, None], _for_rows(targets, n_classes), alpha)
        return mixed[:, 0], targets

    def shares(n_steps: int) -> Host:
        return np.full(n_steps, np.random.beta(alpha, alpha), np.float32)

    return _mixed(
        X, targets, n_classes, shares, lambda share, own, other: float(share.max(initial=0))
    )


def cutmix(
    X: Any, targets: Any, most: float = 0.5, n_classes: int | None = None
) -> tuple[Any, Any]:
    """Replace up to the share `most` of each sample's steps, in a row, by another sample's.

    Its label counts by the share of events that it brings, so a silent stretch changes none.
    """
    checks.fraction("most", most)

    def shares(n_steps: int) -> Host:
        size = np.random.randint(int(most * n_steps) + 1)
        steps = np.arange(n_steps) - np.random.randint(n_steps - size + 1)
        return (steps >= 0) & (steps < size)

    def by_events(taken: Host, own: Host, other: Host) -> float:
        brought, kept = (int(np.count_nonzero(part)) for part in (other[taken], own[~taken]))
        return brought / max(1, brought + kept)

    return _mixed(X, targets, n_classes, shares, by_events)


def blend(X: Any, labels: Any, chance: float = 1.0) -> tuple[Any, Any]:
    """Half the events of a sample and of another of its class, after Nowotny and others (2025).

    The other is first moved to the same mean time. Real values are averaged. A sample stays as it
    is if it is alone in its class, and else but for this `chance`.
    """
    samples, classes = samples_of(X), np.asarray(labels)
    if not 0 <= checks.non_negative("chance", chance) <= 1:
        raise ValueError(f"chance must be from 0 to 1; got {chance!r}")
    if classes.ndim > 2 or _are_by_step(samples, labels) or len(classes) != len(samples):
        raise ValueError("blend needs one label for each sample")
    classes, blended = classes.reshape(len(samples), -1), []
    for number, own in enumerate(samples):
        alike = np.flatnonzero((classes == classes[number]).all(axis=1))
        alike = alike[alike != number]
        if len(alike) and np.random.random() < chance:
            other = samples[np.random.choice(alike)]
            other = _window(other, round(_mean_time(other) - _mean_time(own)), len(own))
            own = _halved_sum(own, other)
        blended.append(own.copy())
    return like(X, blended), labels


def _mixed(
    X: Any,
    targets: Any,
    n_classes: int | None,
    draw_shares: Callable[[int], Host],
    overall: Callable[[Host, Host, Host], float],
) -> tuple[Any, Any]:
    """`draw_shares` gives the other sample's share of each step, and `overall` of the label."""
    samples = samples_of(X)
    if len(targets) != len(samples):
        raise ValueError(f"got {len(samples)} samples and {len(targets)} targets")
    are_by_step = _are_by_step(samples, targets)
    rows = _as_rows(targets, are_by_step, n_classes)
    inputs, outputs = [], []
    for first, second in enumerate(np.random.permutation(len(samples))):
        own, other = samples[first], samples[second]
        n_steps = len(own) if are_by_step else max(len(own), len(other))
        share = draw_shares(n_steps)
        if are_by_step:
            share[len(other) :] = 0
        own, other = _window(own, 0, n_steps), _window(other, 0, n_steps)
        inputs.append(_between(own, other, share))
        if are_by_step:
            outputs.append(_between(rows[first], _window(rows[second], 0, n_steps), share))
        else:
            label_share = np.array([overall(share, own, other)], np.float32)
            outputs.append(_between(rows[first][None], rows[second][None], label_share)[0])
    return like(X, inputs), like(targets if are_by_step else np.empty(0), outputs)


def _between(own: Host, other: Host, share: Host) -> Host:
    xp = numpy_for(own, other)
    share = share.reshape(-1, *[1] * (own.ndim - 1))
    if share.dtype == bool:
        return xp.where(share, other, own)
    return xp.where(share == 0, own, own * (1 - share) + other * share).astype(np.float32)


def _are_by_step(samples: list[Host], targets: Any) -> bool:
    if not samples or not np.ndim(targets[0]):
        return False
    first = np.asarray(targets[0])
    return first.ndim > 1 or (first.dtype.kind in "iu" and len(first) == len(samples[0]))


def _for_rows(targets: Any, n_classes: int | None) -> Any:
    return like(np.empty(0), _as_rows(targets, False, n_classes))


def _as_rows(targets: Any, are_by_step: bool, n_classes: int | None) -> list[Any]:
    xp = numpy_for(targets, *targets)
    each = [xp.asarray(y) for y in targets]
    kinds = {y.dtype.kind for y in each if np.ma.count(y)}
    if kinds & set("OSUT"):
        raise ValueError("targets must be numbers to be mixed; fit turns names into those")
    if not kinds <= set("iu") or (each and each[0].ndim > are_by_step):
        return [y.astype(np.float32) for y in each]
    highest = max([1, *(int(y.max()) for y in each if np.ma.count(y))])
    classes = np.arange(checks.count("n_classes", n_classes or highest + 1, least=highest + 1))
    return [(y.reshape(*y.shape, 1) == classes).astype(np.float32) for y in each]


def _window(x: Host, start: int, n_steps: int) -> Host:
    """So many steps from `start` on, with silence beyond the ends."""
    if (start, n_steps) == (0, len(x)):
        return x
    window, steps = numpy_for(x).zeros((n_steps, *x.shape[1:]), x.dtype), start + np.arange(n_steps)
    inside = (steps >= 0) & (steps < len(x))
    window[inside] = x[steps[inside]]
    return window


def _mean_time(x: Host) -> float:
    activity = np.abs(x).sum(axis=tuple(range(1, x.ndim)), dtype=float)
    return float(activity @ np.arange(len(x)) / (activity.sum() or 1))


def _halved_sum(own: Host, other: Host) -> Host:
    both = np.add(own, other, dtype=np.float32, order="C")
    places = np.flatnonzero(both != 0)
    sums = both.ravel()[places]
    counts = np.rint(sums).astype(int)
    if (counts != sums).any() or (counts < 0).any():
        return (both / 2).astype(own.dtype)
    most = np.iinfo(own.dtype).max if own.dtype.kind in "iu" else None
    both.ravel()[places] = np.random.binomial(counts, 0.5).clip(0, most)
    return both.astype(own.dtype)
