"""Reading a fitted `SpikeGLM`, and drawing new spike trains from it."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from thinc.api import Model

from .. import checks
from ..arrays import Host, as_numbers
from ..bridge.models.structure import check_layer, program_of
from ..bridge.values import get_value
from ..programs.glm import GLMProgram

_MOST_COUNTS = 255


def glm_program(glm: Model) -> GLMProgram:
    program = program_of(check_layer("glm", glm))
    if not isinstance(program, GLMProgram):
        raise ValueError(f"glm must be a SpikeGLM; got {glm.name!r}")
    return program


def coupling_filters(glm: Model) -> Host:
    """(cells, sources, lags): what a source's spike adds to a cell's `z`, from one step later."""
    program, weight = glm_program(glm), get_value(glm, "W")
    if not program.by_delay:
        return weight @ get_value(glm, "basis").T
    lags = np.arange(1, round(program.max_delay / program.dt) + 1)
    return weight[..., None] * (np.rint(get_value(glm, "delay") / program.dt)[..., None] == lags)


def covariate_filters(glm: Model) -> Host:
    """(cells, covariates, lags): what 1 of a covariate adds to a cell's `z`, from that step on."""
    if not glm_program(glm).n_covariates:
        raise ValueError("this GLM has no covariates")
    return np.einsum("jck,clk->jcl", get_value(glm, "W_cov"), get_value(glm, "basis_cov"))


def sample_spikes(glm: Model, n_steps: int, n_trials: int = 1, *, covariates: Any = None) -> Host:
    """New spike trains (trials, steps, cells) as bytes, starting from silence.

    A GLM with covariates needs them, as (steps, covariates) or with an axis of trials before.
    """
    filters = coupling_filters(glm)
    shape = checks.count("n_trials", n_trials), checks.count("n_steps", n_steps), len(filters)
    checks.fits_in_memory(f"spike trains of shape {shape}", 18 * np.prod(shape, dtype=float))
    drive = np.broadcast_to(get_value(glm, "b"), shape).copy()
    if covariates is not None or glm_program(glm).n_covariates:
        _add_covariates(drive, covariate_filters(glm), covariates)
    is_poisson, drive = glm_program(glm).family == "poisson", drive.swapaxes(0, 1)
    if is_poisson:
        noise: Any = jax.random.split(jax.random.key(np.random.randint(2**31)), n_steps)
    else:
        noise = np.random.logistic(size=drive.shape).astype(np.float32)
    spikes = np.asarray(_sample(is_poisson, filters, drive, noise))
    if spikes.max() >= _MOST_COUNTS:
        raise FloatingPointError(
            f"the counts ran away to {_MOST_COUNTS} a step: this GLM's excitation is not stable"
        )
    return np.array(spikes, order="C")


def _add_covariates(drive: Host, filters: Host, covariates: Any) -> None:
    n_trials, n_steps, _ = drive.shape
    given = np.zeros(0) if covariates is None else as_numbers(covariates, "covariates")
    given, shape = given[:, None] if given.ndim == 1 else given, (n_steps, filters.shape[1])
    if given.shape not in (shape, (n_trials, *shape)) or not np.isfinite(given).all():
        raise ValueError(f"covariates must be finite, of shape {shape}; got {np.shape(covariates)}")
    for lag in range(min(n_steps, filters.shape[2])):
        drive[:, lag:] += given[..., : n_steps - lag, :] @ filters[..., lag].T


@partial(jax.jit, static_argnums=0)
def _sample(is_poisson: bool, filters: Array, drive: Array, noise: Array) -> Array:
    def step(past: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        z = inputs[0] + jnp.einsum("jil,nil->nj", filters, past, precision="highest")
        if is_poisson:
            spikes = jax.random.poisson(inputs[1], jnp.minimum(jnp.exp(z), 2 * _MOST_COUNTS))
        else:
            spikes = z > inputs[1]
        spikes = jnp.minimum(spikes, _MOST_COUNTS).astype(jnp.uint8)
        return jnp.concatenate([spikes[..., None], past[..., :-1]], axis=-1), spikes

    silence = jnp.zeros((drive.shape[1], *filters.shape[1:]), jnp.float32)
    return jax.lax.scan(step, silence, (drive, noise))[1].swapaxes(0, 1)
