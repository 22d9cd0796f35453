"""A GLM's design matrix, held by its events, with equal rows counted once."""

from typing import Any, NamedTuple

import numpy as np
import scipy  # its parts load on first use
from thinc.api import Model

from ... import checks
from ...arrays import Host
from ...bridge.models.structure import program_of
from ...bridge.values import get_value
from ..tasks.batches import Examples

_BLOCK = 4096  # rows, whose logits for a group of cells stay in cache
_SMALL = 20_000  # entries, below which a sparse matrix costs more to call than it saves
_HIGHEST_Z = 40.0  # beyond it the loss goes on as a line, so that no trial step overflows


class Rows(NamedTuple):
    """Some rows of the design."""

    lagged: Any
    """A column for each source and lag. It is sparse, unless it is small."""
    dense: Host
    """A 1 for the baseline, then the covariates' features."""


class _Events(NamedTuple):
    places: Host
    columns: Host
    values: Host


class Design:
    """A cell's weights are a column: its baseline, its covariates', then its sources'.

    All trials lie on one line of places, with gaps that no filter reaches across.
    """

    def __init__(self, glm: Model, trials: Examples) -> None:
        program = program_of(glm)
        self.is_poisson, self.n_cells = program.family == "poisson", len(get_value(glm, "b"))
        n_lags = round(program.max_delay / program.dt)
        basis = np.eye(n_lags) if program.by_delay else get_value(glm, "basis")
        self.basis, self.n_lags = basis.astype(float), len(basis)
        self.bases = get_value(glm, "basis_cov") if program.n_covariates else np.zeros((0, 1, 0))
        _check_widths(trials, self.n_cells, len(self.bases))
        self.n_dense = 1 + len(self.bases) * self.bases.shape[2]
        self.n_weights = self.n_dense + self.n_cells * self.basis.shape[1]

        lengths = np.array(list(map(len, trials.inputs)))
        gap = max(self.n_lags, self.bases.shape[1])
        starts = np.cumsum(lengths + gap) - lengths
        self.n_steps = int(lengths.sum())
        if not self.n_steps:
            raise ValueError(f"{trials.name} has no steps")
        self.sources = _events([x[:, : self.n_cells] for x in trials.inputs], starts)
        is_same = trials.targets is trials.inputs
        self.spikes = self.sources if is_same else _events(list(trials.targets), starts)
        self.covariates = np.zeros((starts[-1] + lengths[-1], len(self.bases)), np.float32)
        is_step = np.zeros(len(self.covariates), bool)
        for x, start in zip(trials.inputs, starts.tolist(), strict=True):
            self.covariates[start : start + len(x)] = x[:, self.n_cells :]
            is_step[start : start + len(x)] = True
        self._check_values(trials.name)

        places, repeats = self._distinct(np.flatnonzero(is_step))
        n_bytes = 8 * (len(self.sources.places) * self.n_lags + len(places) * self.n_dense)
        checks.fits_in_memory(f"the design of {self.n_steps:,} steps", n_bytes, "use fewer lags")
        parts = [slice(first, first + _BLOCK) for first in range(0, len(places), _BLOCK)]
        self.blocks = [(self.rows(places[part]), repeats[part]) for part in parts]
        self._transposed = [rows.lagged.T for rows, _ in self.blocks]

    def rows(self, places: Host) -> Rows:
        """The sources are sorted by place, so each row's are a stretch of them."""
        first, last = np.searchsorted(self.sources.places, [places - self.n_lags, places])
        ends = np.concatenate([[0], np.cumsum(last - first)])
        which = np.arange(ends[-1]) + np.repeat(first - ends[:-1], last - first)
        lags = np.repeat(places - 1, last - first) - self.sources.places[which]
        columns = (self.sources.columns[which] * self.n_lags + lags).astype(np.int32)
        values, shape = self.sources.values[which], (len(places), self.n_cells * self.n_lags)
        if shape[0] * shape[1] > _SMALL:
            lagged = scipy.sparse.csr_array((values, columns, ends.astype(np.int32)), shape)
        else:
            lagged = np.zeros(shape)
            lagged[np.repeat(np.arange(shape[0]), last - first), columns] = values
        windows = self.covariates[places[:, None] - np.arange(self.bases.shape[1])]
        features = windows.transpose(2, 0, 1).astype(float) @ self.bases
        return Rows(lagged, np.hstack([np.ones((len(places), 1)), *features]))

    def at_spikes(self, cell: int) -> tuple[Rows, Host]:
        """The rows in which a cell fires, and its counts there."""
        own = self.spikes.columns == cell
        return self.rows(self.spikes.places[own]), self.spikes.values[own].astype(float)

    def summed(self, rows: Rows, by: Host) -> Host:
        """The sum of the rows times `by`, as a vector like a cell's weights."""
        return self._joined(rows.dense.T @ by[:, None], rows.lagged.T @ by[:, None])[:, 0]

    def gram(self, rows: Rows, by: Host) -> Host:
        """The sum of each row's outer product with itself, times `by`."""
        weighted, lagged = rows.dense * by[:, None], rows.lagged
        top = self._joined(rows.dense.T @ weighted, lagged.T @ weighted)
        if isinstance(lagged, np.ndarray):
            pairs = lagged.T @ (lagged * by[:, None])
        else:
            scaled = lagged.copy()
            scaled.data = lagged.data * np.repeat(by, np.diff(lagged.indptr))
            pairs = (lagged.T @ scaled).toarray()
        corner = self._in_basis(self._in_basis(pairs).T)
        return np.hstack([top, np.vstack([top[self.n_dense :].T, corner])])

    def expected(self, weights: Host) -> tuple[float, Host]:
        """The part of minus the log-likelihood that the spikes do not enter, and its gradient.

        The rest is linear: `weights` times the `summed` rows `at_spikes`.
        """
        dense, by_lag = weights[: self.n_dense], self._by_lag(weights)
        total, d_dense, d_by_lag = 0.0, np.zeros_like(dense), np.zeros_like(by_lag)
        for (rows, repeats), transposed in zip(self.blocks, self._transposed, strict=True):
            z = rows.lagged @ by_lag
            z += rows.dense @ dense if self.n_dense > 1 else dense
            value, means = self._partition(z, repeats)
            means *= repeats[:, None]
            total += value
            d_dense += rows.dense.T @ means
            d_by_lag += transposed @ means
        return total, self._joined(d_dense, d_by_lag)

    def curvature(self, weights: Host) -> Host:
        """The Hessian of minus the log-likelihood, at one cell's weights."""
        by_lag, total = self._by_lag(weights[:, None]), np.zeros((self.n_weights,) * 2)
        for first in range(0, len(self.blocks), 64):  # a sum has to be laid out for each part
            parts, repeats = zip(*self.blocks[first : first + 64], strict=True)
            lagged, dense = zip(*parts, strict=True)
            rows = Rows(
                scipy.sparse.vstack(list(map(scipy.sparse.csr_array, lagged)), "csr"),
                np.vstack(dense),
            )
            z = (rows.lagged @ by_lag)[:, 0] + rows.dense @ weights[: self.n_dense]
            variance = (
                np.exp(z) if self.is_poisson else scipy.special.expit(z) * scipy.special.expit(-z)
            )
            total += self.gram(rows, variance * np.concatenate(repeats))
        return total

    def log_likelihood(self, weights: Host, observed: Host | None = None) -> float:
        """Per cell and step, in nats. `observed` is each cell's `summed` rows, if known."""
        if observed is None:
            observed = np.transpose([self.summed(*self.at_spikes(j)) for j in range(self.n_cells)])
        total = (weights * observed).sum() - self.expected(weights)[0]
        if self.is_poisson:
            total -= scipy.special.gammaln(self.spikes.values + 1.0).sum(dtype=float)
        return float(total / (self.n_steps * self.n_cells))

    def _partition(self, z: Host, repeats: Host) -> tuple[float, Host]:
        """The sum of `exp(z)` or `softplus(z)`, and each one's derivative. It overwrites `z`."""
        beyond = 0.0
        if z.max() > _HIGHEST_Z:
            beyond = float((repeats @ np.maximum(z - _HIGHEST_Z, 0)).sum())
            np.minimum(z, _HIGHEST_Z, out=z)
        odds = np.exp(z, out=z)
        if self.is_poisson:
            return float((repeats @ odds).sum()) + beyond * np.exp(_HIGHEST_Z), odds
        total = odds + 1
        odds /= total
        return float((repeats @ np.log(total, out=total)).sum()) + beyond, odds

    def _by_lag(self, weights: Host) -> Host:
        n_columns = weights.shape[1]
        by_source = weights[self.n_dense :].reshape(self.n_cells, -1, n_columns)
        return (self.basis @ by_source).reshape(-1, n_columns)

    def _in_basis(self, by_lag: Host) -> Host:
        by_source = by_lag.reshape(self.n_cells, self.n_lags, -1)
        return (self.basis.T @ by_source).reshape(-1, by_lag.shape[1])

    def _joined(self, dense: Host, by_lag: Host) -> Host:
        return np.concatenate([dense, self._in_basis(by_lag)])

    def _distinct(self, places: Host) -> tuple[Host, Host]:
        """One place for each kind of row, and how many steps have it, by a 64-bit hash of rows."""
        hashes = np.zeros(len(self.covariates) + self.n_lags, np.uint64)
        by_lag = _hashed(-1, np.arange(1 + max(self.n_lags, self.bases.shape[1]))) | np.uint64(1)
        events = _hashed(self.sources.columns, self.sources.values)
        for lag in range(1, self.n_lags + 1):
            np.add.at(hashes, self.sources.places + lag, events * by_lag[lag])
        for column, basis in enumerate(self.bases):
            values = _hashed(self.n_cells + column, self.covariates[:, column])
            for lag in np.flatnonzero(basis.any(axis=1)).tolist():
                hashes[lag : len(values)] += values[: len(values) - lag] * by_lag[lag]
        hashes = hashes[places]
        is_blank = hashes == 0  # often most of them, which need no sorting
        _, first, repeats = np.unique(hashes[~is_blank], return_index=True, return_counts=True)
        order, blank = np.argsort(first), places[is_blank]
        distinct = np.concatenate([blank[:1], places[~is_blank][first[order]]])
        return distinct, np.concatenate([[len(blank)][: len(blank)], repeats[order]]).astype(float)

    def _check_values(self, name: str) -> None:
        counts = self.spikes.values
        if not all(np.isfinite(v).all() for v in (counts, self.sources.values, self.covariates)):
            raise ValueError(f"{name} holds NaN or infinity; cut those stretches out, as trials")
        if self.is_poisson and (wrong := counts[(counts < 0) | (counts % 1 != 0)]).size:
            raise ValueError(
                f"spikes must be whole counts; got {wrong[0]:g}. If there are covariates, give "
                "the pair (inputs, spikes)"
            )
        if not self.is_poisson and (wrong := counts[(counts < 0) | (counts > 1)]).size:
            raise ValueError(
                f'spikes must be 0 or 1, so use finer bins or family="poisson"; got {wrong[0]:g}'
            )


def _hashed(columns: Any, values: Host) -> Host:
    """Numbers that look unrelated for different columns and values, by SplitMix64's mixing."""
    bits = np.asarray(columns + 2, np.uint64) << np.uint64(32) | values.astype("f4").view("u4")
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    return bits


def _events(trials: list[Host], starts: Host) -> _Events:
    parts = []
    for trial, start in zip(trials, starts.tolist(), strict=True):
        steps, columns = np.divmod(np.flatnonzero(trial != 0), trial.shape[1])
        parts.append((steps + start, columns, trial[steps, columns].astype(np.float32)))
    return _Events(*map(np.concatenate, zip(*parts, strict=True)))


def _check_widths(trials: Examples, n_cells: int, n_covariates: int) -> None:
    found = {(x.shape[1], y.shape[1]) for x, y in zip(trials.inputs, trials.targets, strict=True)}
    for n_inputs, n_targets in found - {(n_cells + n_covariates, n_cells)}:
        raise ValueError(
            f"the GLM has {n_cells} cells and {n_covariates} covariates, and {trials.name} has "
            f"{n_targets} and {n_inputs - n_targets}"
        )
