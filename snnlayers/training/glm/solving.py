"""Maximising a GLM's likelihood with SciPy's L-BFGS-B, in units of standard errors.

At the maximum, a cell's Hessian is close to the sum of its rows' outer products at its spikes. That
is cheap and known from the start, so whitening by it gives nearly the steps of Newton's method.
A cell that has not converged after a round goes on, whitened by its true Hessian.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy  # its parts load on first use

from ... import checks
from ...arrays import Host
from .design import Design

TOLERANCE = 1e-3  # standard errors
_STALLED = 30 * TOLERANCE  # where rounding in the sum may end a search first
_ROUND, _LASSO_ROUND, _MOST_ROUNDS = 35, 300, 40
_PSEUDO_SPIKES = 0.01  # curvature for a direction in which a cell never fires
_MOST_CELLS, _MOST_BYTES = 32, 3e8  # of a group that is solved together
_WORTH_THREADS = 200_000  # logits


@dataclass
class Problem:
    design: Design
    ridge: float
    lasso: float

    def __post_init__(self) -> None:
        design, n_weights = self.design, self.design.n_weights
        checks.fits_in_memory(
            f"a fit of {n_weights:,} weights for each cell", 80 * n_weights**2, "use a basis"
        )
        self.is_penalized = np.arange(n_weights) > 0
        self.observed = np.empty((n_weights, design.n_cells))
        moments = sum(rows.dense.T @ (rows.dense * n[:, None]) for rows, n in design.blocks)
        powers = np.bincount(design.sources.columns, design.sources.values**2, design.n_cells)
        sources = np.kron(np.diag(powers), design.basis.T @ design.basis)
        # Roughly the Hessian for each spike of a cell that fires at random.
        self.at_random = scipy.linalg.block_diag(moments, sources) / design.n_steps

    def solve(self, start: Host, is_free: Host, tick: Callable[[int], Any]) -> Host:
        """The best weights (weights, cells). Those that are not free stay as in `start`."""
        n_cells = start.shape[1]
        n_logits = n_cells * sum(len(repeats) for _, repeats in self.design.blocks)
        n_threads = min(n_cells, _cores()) if n_logits > _WORTH_THREADS else 1
        size = np.clip(_MOST_BYTES // (8 * len(start) ** 2), 1, _MOST_CELLS)
        n_groups = min(n_cells, n_threads * int(-(-n_cells // (size * n_threads))))

        def solve_group(cells: Host) -> Host:
            weights = self._solve(cells, start[:, cells], is_free[:, cells])
            tick(len(cells))
            return weights

        groups = np.array_split(np.arange(n_cells), n_groups)
        if n_threads == 1:
            return np.hstack(list(map(solve_group, groups)))
        pool = ThreadPoolExecutor(n_threads)
        try:
            return np.hstack(list(pool.map(solve_group, groups)))
        finally:
            pool.shutdown(cancel_futures=True)

    def _solve(self, cells: Host, start: Host, is_free: Host) -> Host:
        scales = []
        for place, cell in enumerate(cells.tolist()):
            rows, counts = self.design.at_spikes(cell)
            self.observed[:, cell] = self.design.summed(rows, counts)
            hessian = self._guess_hessian(self.design.gram(rows, counts), counts.sum())
            scales.append(self._scales(hessian, is_free[:, place]))

        weights, left = start.copy(), np.arange(len(cells))
        for _ in range(_MOST_ROUNDS):
            search = self._search_with_lasso if self.lasso else self._search
            loss, stacked = partial(self._loss, self.observed[:, cells[left]]), np.array(scales)
            scales.clear()
            weights[:, left], slopes, has_stalled = search(loss, weights[:, left], stacked)
            left = left[~(slopes <= (_STALLED if has_stalled else TOLERANCE))]
            if not len(left):
                return weights
            for place in left.tolist():
                hessian = self.design.curvature(weights[:, place])
                scales.append(self._scales(hessian, is_free[:, place]))
        raise FloatingPointError(
            f"the GLM of cell {cells[left[0]]} did not converge; give it a ridge or a basis"
        )

    def _guess_hessian(self, at_spikes: Host, n_spikes: float) -> Host:
        """Few spikes tell each source's own curvature, but not how the sources go together.

        A penalty keeps the curvature nearer to that of random spikes.
        """
        plain, doubt = n_spikes * self.at_random, len(at_spikes) / (len(at_spikes) + n_spikes)
        ratios = np.sqrt((at_spikes.diagonal() + 0.1) / (plain.diagonal() + 0.1))
        ratios[: None if self.ridge or self.lasso else self.design.n_dense] = 1
        return (1 - doubt) * at_spikes + doubt * ratios * plain * ratios[:, None]

    def _scales(self, hessian: Host, is_free: Host) -> Host:
        hessian += _PSEUDO_SPIKES * self.at_random
        hessian[np.diag_indices(len(hessian))] += self.ridge * self.is_penalized
        if not self.lasso:
            return whitening(hessian, is_free)
        # Its bounds need each weight on an axis of its own.
        diagonal = hessian.diagonal()
        return is_free / np.sqrt(np.where(diagonal > 0, diagonal, np.inf))

    def _loss(self, observed: Host, weights: Host) -> tuple[float, Host]:
        value, gradient = self.design.expected(weights)
        shrinking = self.ridge * self.is_penalized[:, None] * weights
        value += float((weights * (shrinking / 2 - observed)).sum())
        return value, gradient - observed + shrinking

    def _search(self, loss: Callable, start: Host, scales: Host) -> tuple[Host, Host, bool]:
        """One round: the weights, each cell's steepest slope, and whether it had to stop."""

        def weights_at(point: Host) -> Host:
            return start + (point.reshape(len(scales), 1, -1) @ scales)[:, 0].T

        def whitened(point: Host) -> tuple[float, Host]:
            value, gradient = loss(weights_at(point))
            return value, (scales @ gradient.T[..., None]).ravel()

        result = _minimize(whitened, np.zeros(start.size), _ROUND, None)
        slopes = np.abs(result.jac).reshape(len(scales), -1).max(axis=1)
        return weights_at(result.x), slopes, result.nit < _ROUND

    def _search_with_lasso(
        self, loss: Callable, start: Host, scales: Host
    ) -> tuple[Host, Host, bool]:
        """A weight is the difference of two parts of at least 0, on which the penalty is linear."""
        scales = scales.T
        price = self.lasso * self.is_penalized[:, None] * scales

        def weights_at(point: Host) -> Host:
            up, down = point.reshape(2, *start.shape)
            return np.where(scales > 0, scales * (up - down), start)

        def split(point: Host) -> tuple[float, Host]:
            value, gradient = loss(weights_at(point))
            value += float((price * point.reshape(2, *start.shape)).sum())
            return value, np.ravel([price + scales * gradient, price - scales * gradient])

        parts = np.maximum([start, -start], 0) / np.where(scales > 0, scales, np.inf)
        result = _minimize(split, parts.ravel(), _LASSO_ROUND, scipy.optimize.Bounds(0, np.inf))
        slopes = np.abs(np.minimum(result.jac, result.x)).reshape(-1, start.shape[1]).max(axis=0)
        return weights_at(result.x), slopes, result.nit < _LASSO_ROUND


def whitening(hessian: Host, is_free: Host) -> Host:
    """`M` with `M.T @ M` the inverse of the Hessian of the free weights, and 0 for the others.

    A direction that the data says nothing about gets a very large scale.
    """
    free = np.ix_(*[np.flatnonzero(is_free & (hessian.diagonal() > 0))] * 2)
    own, result = hessian[free], np.zeros_like(hessian)
    if len(own):
        own[np.diag_indices(len(own))] *= 1 + 1e-10
        result[free] = scipy.linalg.lapack.dtrtri(np.linalg.cholesky(own), lower=True)[0]
    return result


def _minimize(function: Callable, start: Host, n_iterations: int, bounds: Any) -> Any:
    limits = {"maxiter": n_iterations, "maxls": 50, "gtol": TOLERANCE, "ftol": 0}
    return scipy.optimize.minimize(
        function, start, jac=True, method="L-BFGS-B", bounds=bounds, options=limits
    )


def _cores() -> int:
    own = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
    return int(os.environ.get("NUMBA_NUM_THREADS") or len(own) or os.cpu_count() or 1)
