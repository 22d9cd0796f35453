"""Bernoulli models of spike trains."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Shaped


@jax.jit
def bernoulli_log_likelihood(logits: Array, spikes: Array) -> Array:
    """`sum(spikes * logits - softplus(logits))`, written so that no large terms cancel."""
    logits = jnp.asarray(logits, jnp.result_type(logits, float))
    spikes = jnp.asarray(spikes, logits.dtype)
    if spikes.shape != logits.shape:
        raise ValueError(f"spikes must have the logits' shape {logits.shape}; got {spikes.shape}")
    return _log_probability(logits, spikes).sum()


@jax.custom_jvp
def _log_probability(z: Array, y: Array) -> Array:
    return (y - (z > 0)) * z - jnp.log1p(jnp.exp(-jnp.abs(z)))


_log_probability.defjvps(
    lambda dz, _, z, y: (y - jax.nn.sigmoid(z)) * dz, lambda dy, _, z, y: z * dy
)


@jax.jit
def coupled_logits(
    theta: Float[Array, "trials cells"],
    beta: Float[Array, "trials sources cells"],
    xi: Float[Array, "trials others cells"],
    U: Shaped[Array, "trials sources cells time"],
    R: Shaped[Array, "trials others 1 time"],
) -> Float[Array, "trials cells time"]:
    """`theta[n,j] + sum_i beta[n,i,j] * U[n,i,j,t] + sum_i xi[n,i,j] * R[n,i,0,t]`."""
    fits = U.ndim == R.ndim == 4 and beta.shape == U.shape[:3] and theta.shape == U.shape[::2]
    if not fits or R.shape != (len(U), xi.shape[1], 1, U.shape[3]) or xi.shape[::2] != theta.shape:
        shapes = ", ".join(str(array.shape) for array in (theta, beta, xi, U, R))
        allowed = "(n, j), (n, i, j), (n, k, j), (n, i, j, t) and (n, k, 1, t)"
        raise ValueError(f"theta, beta, xi, U and R must have shapes {allowed}; got {shapes}")

    # One source at a time: for an einsum, XLA would first transpose all of U.
    def add_source(logits: Array, i: Array) -> tuple[Array, None]:
        return logits + beta[:, i, :, None] * U[:, i], None

    shared = theta[:, :, None] + jnp.einsum("nij,nit->njt", xi, R[:, :, 0], precision="highest")
    shared = shared.astype(jnp.result_type(shared, beta, U))
    step = jax.checkpoint(add_source, prevent_cse=False)
    return jax.lax.scan(step, shared, jnp.arange(U.shape[1]))[0]
