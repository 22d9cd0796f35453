from dataclasses import replace
from typing import Any

import numpy as np
from thinc.api import Model, registry

from .. import checks
from ..arrays import Host, as_numbers
from ..bridge.adapter import check_shape, own_layer, set_program
from ..bridge.batches.sequences import unpack
from ..bridge.memory import check_size
from ..bridge.models.structure import program_of
from ..bridge.values import start_value
from ..core.quantities import Quantity
from ..programs.glm import GLMProgram


@registry.layers("snnlayers.SpikeGLM.v1")
def SpikeGLM(
    nO: int | None = None,
    *,
    max_delay: float = 10.0,
    basis: Any = "lags",
    family: str | None = None,
    covariate_delay: Any = None,
    covariate_basis: Any = "lags",
    ridge: float = 0.0,
    lasso: float = 0.0,
    dt: float = 1.0,
) -> Model:
    """A generalised linear model of spike trains, given all cells' past spikes and any covariates.

        z[t, j] = b[j] + sum over i and lag >= 1 of  filter[j, i, lag] * s[t - lag, i]
                       + sum over c and lag >= 0 of  covariate_filter[j, c, lag] * u[t - lag, c]

    The input is (batch, time, columns) or one recording (time, columns): the cells' spikes `s`,
    then the covariates `u`. It gives each cell's chance `sigmoid(z)` or expected count `exp(z)`,
    and backprop takes the gradient of `z`. `fit(glm, (inputs, spikes))` finds the maximum of the
    likelihood, and `evaluate` gives the log-likelihood per cell and step.

    Args:
        max_delay: How far back the filters reach, in ms.
        basis: What a filter is made of. "lags" has a weight for every lag, a number that many
            raised cosines, and a (lags, k) array its columns; `W` is then (cells, cells, k).
            "delay" has one weight `W` and one learned `delay` for each pair of cells.
        family: "bernoulli" or "poisson". By default it is "poisson" if a count is above 1.
        covariate_delay: How far back the covariates' filters reach: one time in ms, or one for
            each. 0 is the present value alone. By default it is `max_delay`.
        covariate_basis: "lags", a number of raised cosines, or an array that starts at lag 0.
        ridge, lasso: `fit` subtracts `ridge / 2 * sum(w^2) + lasso * sum(abs(w))` from each cell's
            summed log-likelihood, over the weights of its filters.
    """
    n_lags = round(checks.positive("max_delay", max_delay) / checks.positive("dt", dt))
    by_delay = isinstance(basis, str) and checks.one_of("basis", basis, ("lags", "delay")) != "lags"
    columns = _columns("basis", "lags", 0) if by_delay else _columns("basis", basis, n_lags)
    program = GLMProgram(
        max_delay=float(len(columns) * dt if np.ndim(basis) == 2 else max_delay),
        by_delay=by_delay,
        dt=float(dt),
        family=checks.one_of("family", family, (None, "bernoulli", "poisson")) or "bernoulli",
        ridge=checks.non_negative("ridge", ridge),
        lasso=checks.non_negative("lasso", lasso),
    )
    dims = {"nO": nO, "nI": nO} | dict.fromkeys(("nL", "nK", "nC", "nM", "nJ"))
    model = own_layer("SpikeGLM", program, init=init, dims=dims)
    reaches = np.ravel(program.max_delay if covariate_delay is None else covariate_delay).tolist()
    lags = [1 + round(checks.non_negative("covariate_delay", reach) / dt) for reach in reaches]
    if np.ndim(covariate_basis) == 0 and not isinstance(covariate_basis, str):
        bumps = checks.count("covariate_basis", covariate_basis)
        bases = [_columns("covariate_basis", min(bumps, n), n) for n in lags]
    else:
        bases = [_columns("covariate_basis", covariate_basis, n) for n in lags]
    model.attrs.update(basis=columns, covariate_bases=bases, chooses_family=family is None)
    return model


def _columns(name: str, basis: Any, n_lags: int) -> Host:
    if np.ndim(basis) == 2:
        return Quantity(()).checked(name, as_numbers(basis, name))
    checks.fits_in_memory(f"a basis for {n_lags:,} lags", 16 * n_lags**2, "times and dt are in ms")
    if isinstance(basis, str):
        checks.one_of(name, basis, ("lags",))
        return np.eye(n_lags, dtype=np.float32)
    return raised_cosines(n_lags, checks.count(name, basis)).astype(np.float32)


def raised_cosines(n_lags: int, n_bumps: int) -> Host:
    """Bumps on a logarithmic axis of lags, after Pillow and others (2008). They sum to 1."""
    if n_bumps > n_lags:
        raise ValueError(f"basis must be at most the number of lags, {n_lags}; got {n_bumps}")
    axis = np.log(np.arange(n_lags) + 2.0)
    places = (axis - axis[0]) / max(np.ptp(axis), 1e-9) * (n_bumps - 1)
    distance = np.abs(places[:, None] - np.arange(n_bumps)).clip(0, 1)
    return (1 + np.cos(np.pi * distance)) / 2


def choose_family(glm: Model, highest_count: float) -> None:
    if glm.attrs["chooses_family"]:
        family = "poisson" if highest_count > 1 else "bernoulli"
        set_program(glm, replace(program_of(glm), family=family))


def init(model: Model, X: Any = None, Y: Any = None) -> None:
    """It starts with no coupling, and each cell at its mean rate."""
    if Y is not None and not model.has_dim("nO"):
        model.set_dim("nO", unpack(Y).data.shape[-1])
    rates: Any = 0.05
    if X is not None:
        batch = unpack(X)
        rows = batch.valid_rows(batch.data)
        n_cells = model.maybe_get_dim("nO") or rows.shape[1]
        model.set_dim("nO", n_cells)
        model.set_dim("nI", n_cells)
        _add_covariates(model, max(0, rows.shape[1] - n_cells))
        check_shape(model, batch.data.shape)
        choose_family(model, rows[:, :n_cells].max(initial=0))
        rates = (rows[:, :n_cells].sum(axis=0, dtype=np.float64).clip(0) + 0.5) / (len(rows) + 1)
    if not model.has_dim("nO"):
        raise ValueError("SpikeGLM needs the number of cells nO, or a sample X to infer it from")
    model.set_dim("nI", model.get_dim("nO"))
    program = program_of(model)
    if program.by_delay:
        start_value(model, "delay", (program.dt + program.max_delay) / 2)
    else:
        _start_basis(model, "basis", model.attrs["basis"])
    check_size(model)
    start_value(model, "W", 0)
    if program.n_covariates:
        start_value(model, "W_cov", 0)
    chances = np.minimum(rates, 0.999)
    start_value(
        model, "b", np.log(rates if program.family == "poisson" else chances / (1 - chances))
    )


def _add_covariates(model: Model, count: int) -> None:
    bases = list(model.attrs["covariate_bases"])
    if len(bases) not in (1, count):
        raise ValueError(
            f"covariate_delay has {len(bases)} times, and the input has {count} columns after "
            f"those of its {model.get_dim('nO')} cells"
        )
    if count or model.has_dim("nC"):
        stacked = np.zeros((count, *np.max([basis.shape for basis in bases], axis=0)), np.float32)
        for own, basis in zip(stacked, bases * count, strict=False):
            own[: len(basis), : basis.shape[1]] = basis
        model.set_dim("nC", count)
        set_program(model, replace(program_of(model), n_covariates=count))
        _start_basis(model, "basis_cov", stacked)


def _start_basis(model: Model, name: str, columns: Host) -> None:
    dims = program_of(model).quantities[name].dims
    for dim, size in zip(dims, columns.shape, strict=True):
        model.set_dim(dim, size)
    start_value(model, name, columns)
