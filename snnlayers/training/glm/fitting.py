"""Taking a `SpikeGLM`'s values to a design's weights and back: its fit, score and errors."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from thinc.api import Model

from ...analysis.glm import coupling_filters, glm_program
from ...arrays import Host
from ...bridge.models.freezing import frozen_names
from ...bridge.values import get_value, has_all_values, write_value
from ...layers.spike_glm import choose_family
from ..tasks.batches import Examples
from .design import Design
from .solving import Problem, whitening
from .trials import read_trials

_SAMPLED_STEPS = 1000


class StandardErrors(NamedTuple):
    """Shaped like `get_value(glm, "b")`, `coupling_filters` and `covariate_filters`."""

    baseline: Host
    coupling: Host
    covariates: Host


def prepare_glm(glm: Model, sets: list[Examples]) -> None:
    """Size a new GLM, and choose its family from all the counts."""
    if not has_all_values(glm):
        x, y = (part[0][None, :_SAMPLED_STEPS] for part in (sets[0].inputs, sets[0].targets))
        glm.initialize(X=x, Y=y)
    choose_family(glm, max(y.max(initial=0) for trials in sets for y in trials.targets))


def maximize_likelihood(glm: Model, design: Design, tick: Callable[[int], Any]) -> float:
    """Fit the values that are not frozen. Returns the log-likelihood per cell and step."""
    program, frozen = glm_program(glm), frozen_names(glm)
    problem, is_free = Problem(design, program.ridge, program.lasso), _are_free(glm, design)
    counts = np.bincount(design.spikes.columns, design.spikes.values, design.n_cells)
    rates = (counts + 0.5) / (design.n_steps + 1)
    start = np.where(is_free, 0.0, weights_of(glm, design))
    if "b" not in frozen:
        start[0] = np.log(rates if design.is_poisson else rates / (1 - rates))
    if program.by_delay:
        if "delay" not in frozen and "W" not in frozen:
            _choose_delays(glm, design, problem.solve(start, is_free, lambda n: None))
        is_free[design.n_dense :] &= _at_delays(glm, design)
    weights = problem.solve(start, is_free, tick)

    values = {"b": weights[0], "W_cov": weights[1 : design.n_dense], "W": weights[design.n_dense :]}
    if program.by_delay:
        values["W"] = values["W"].reshape(design.n_cells, design.n_lags, -1).sum(axis=1)
    for name in (values.keys() & program.quantities.keys()) - set(frozen):
        write_value(glm, name, values[name].T.reshape(glm.get_param(name).shape))
    return design.log_likelihood(weights, problem.observed)


def log_likelihood(glm: Model, design: Design) -> float:
    return design.log_likelihood(weights_of(glm, design))


def standard_errors(glm: Model, data: Any) -> StandardErrors:
    """Those of a fitted GLM's baselines and filters, given the data that it was fitted to.

    They come from the Hessian of the likelihood, with any ridge. A weight that the data cannot
    bound, such as that of a lag within the refractory period, has a very large one.
    """
    program = glm_program(glm)
    if program.lasso or program.by_delay:
        raise ValueError(
            "standard errors would be too small after a choice of weights, as lasso and basis="
            '"delay" make. Fit with ridge or another basis'
        )
    design = Design(glm, read_trials(data, "data"))
    weights, is_free = weights_of(glm, design), _are_free(glm, design)
    ridge = np.diag(program.ridge * (np.arange(design.n_weights) > 0))
    errors = []
    for own, free in zip(weights.T, is_free.T, strict=True):
        hessian = design.curvature(own) + ridge
        hessian[np.diag_indices(len(own))] += 1e-12  # a silent source says nothing at all
        root = whitening(hessian, free).T
        sources = design.basis @ root[design.n_dense :].reshape(design.n_cells, -1, len(own))
        covariates = root[1 : design.n_dense].reshape(*design.bases.shape[::2], len(own))
        parts = root[0], sources, design.bases @ covariates
        errors.append([np.linalg.norm(part, axis=-1) for part in parts])
    return StandardErrors(*map(np.array, zip(*errors, strict=True)))


def weights_of(glm: Model, design: Design) -> Host:
    program = glm_program(glm)
    sources = coupling_filters(glm) if program.by_delay else get_value(glm, "W")
    covariates = [get_value(glm, "W_cov")] if program.n_covariates else []
    parts = [get_value(glm, "b"), *covariates, sources]
    return np.hstack([part.reshape(design.n_cells, -1) for part in parts], dtype=float).T


def _are_free(glm: Model, design: Design) -> Host:
    sizes = {"b": 1, "W_cov": design.n_dense - 1, "W": design.n_weights - design.n_dense}
    column = np.repeat([name not in frozen_names(glm) for name in sizes], list(sizes.values()))
    return np.repeat(column[:, None], design.n_cells, axis=1)


def _choose_delays(glm: Model, design: Design, weights: Host) -> None:
    """For each pair of cells, the lag whose weight adds the most to the likelihood."""
    by_lag = weights[design.n_dense :].T.reshape(design.n_cells, design.n_cells, -1)
    gains = np.exp(by_lag) * (by_lag - 1) + 1  # per spike expected without it
    program = glm_program(glm)
    delays = (1 + gains.argmax(axis=2)) * program.dt
    write_value(glm, "delay", np.minimum(delays, program.max_delay))


def _at_delays(glm: Model, design: Design) -> Host:
    steps = np.rint(get_value(glm, "delay") / glm_program(glm).dt)
    return (steps[..., None] == 1 + np.arange(design.n_lags)).reshape(design.n_cells, -1).T
