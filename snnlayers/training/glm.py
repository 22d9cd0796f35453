"""Reading a fitted `SpikeGLM`, and drawing new spike trains from it."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from thinc.api import Model

from .. import checks
from ..bridge.host import Host
from ..bridge.values import get_value
from ..layers.spike_glm import GLMProgram


def coupling_filters(glm: Model) -> Host:
    """(cells, sources, lags): what a source's spike adds to a cell's logit, from one step later."""
    program = glm.attrs.get("program")
    if not isinstance(program, GLMProgram):
        raise ValueError(f"glm must be a SpikeGLM; got {glm.name!r}")
    weight = get_value(glm, "W")
    if not program.by_delay:
        return weight @ get_value(glm, "basis").T
    lags = np.arange(1, round(program.max_delay / program.dt) + 1)
    return weight[..., None] * (np.rint(get_value(glm, "delay") / program.dt)[..., None] == lags)


def sample_spikes(glm: Model, n_steps: int, n_trials: int = 1) -> Host:
    """New spike trains (trials, steps, cells) as bytes, starting from silence."""
    filters = coupling_filters(glm)
    shape = checks.count("n_steps", n_steps), checks.count("n_trials", n_trials), len(filters)
    checks.fits_in_memory(f"spike trains of shape {shape}", 14 * np.prod(shape, dtype=float))
    noise = np.random.logistic(size=shape).astype(np.float32)
    return np.array(_sample(filters, get_value(glm, "b"), noise), order="C")


@jax.jit
def _sample(filters: Array, baseline: Array, noise: Array) -> Array:
    def step(past: Array, noise: Array) -> tuple[Array, Array]:
        logits = baseline[None] + jnp.einsum("jil,nil->nj", filters, past, precision="highest")
        spikes = logits > noise
        return jnp.concatenate([spikes[..., None], past[..., :-1]], axis=-1), spikes

    silence = jnp.zeros((noise.shape[1], *filters.shape[1:]), jnp.float32)
    return jax.lax.scan(step, silence, noise)[1].swapaxes(0, 1).astype(jnp.uint8)
