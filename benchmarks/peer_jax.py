"""The workloads on sparx, Spyx and plain JAX: time-major, each projection at once, jitted."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
from workloads import LEARN_RATE, TAU, report

BETA = float(np.exp(-1 / TAU))


def sparx_layer(workload, p, x, fires):
    import sparx

    if workload.max_delay:
        dense = sparx.nn.DelayedDense(len(p["b"]), workload.max_delay)
        x = dense.apply({"params": {"kernel": p["W"], "delay": p["delay"], "bias": p["b"]}}, x, 0.3)
    elif "W" in p:
        x = x @ p["W"] + p["b"]
    if not fires:
        return sparx.nn.LI(tau=TAU).apply({}, (1 - BETA) * x)
    neuron = sparx.nn.LIF(tau=TAU, surrogate=sparx.surrogate.FastSigmoid(10))
    if workload.recurrent:
        return sparx.nn.Recurrent(neuron=neuron).apply({"params": {"recurrent": p["W_rec"]}}, x)
    return neuron.apply({}, x)


def spyx_layer(workload, p, x, fires):
    import spyx
    from flax import nnx

    x, common = x @ p["W"] + p["b"] if "W" in p else x, {"beta": BETA, "rngs": nnx.Rngs(0)}
    if not fires:
        return spyx.nn.run(spyx.nn.LI(p["b"].shape, **common), (1 - BETA) * x)[0]
    kind = spyx.nn.RLIF if workload.recurrent else spyx.nn.LIF
    neuron = kind(p["b"].shape, activation=spyx.axn.superspike(10), **common)
    if workload.recurrent:
        neuron.recurrent_w = nnx.Param(p["W_rec"])
    return spyx.nn.run(neuron, x)[0]


def plain_layer(workload, p, x, fires):
    if workload.max_delay:  # a Gaussian bump about each delay, as DCLS has it
        lags = jnp.arange(workload.max_delay, -1, -1)[:, None, None]
        taps = p["W"] * jax.nn.softmax(-0.5 * ((lags - p["delay"]) / 0.3) ** 2, axis=0)
        axes, padding = ("WNC", "WIO", "WNC"), [(workload.max_delay, 0)]
        x = jax.lax.conv_general_dilated(x, taps, (1,), padding, dimension_numbers=axes) + p["b"]
    elif "W" in p:
        x = x @ p["W"] + p["b"]

    def step(state, current):
        v = BETA * state[0] + current + (state[1] @ p["W_rec"] if "W_rec" in p else 0)
        if not fires:
            return (v, state[1]), (1 - BETA) * v
        smooth = (v - 1) / (1 + 10 * jnp.abs(v - 1))
        spikes = smooth + jax.lax.stop_gradient((v >= 1) - smooth)
        return (v - spikes, spikes), spikes

    return jax.lax.scan(step, (jnp.zeros_like(x[0]),) * 2, x)[1]


def prepare(side, workload, layers):
    run_layer = {"sparx": sparx_layer, "Spyx": spyx_layer, "JAX": plain_layer}[side]
    X, labels = workload.data()
    X = X if workload.is_held else np.ascontiguousarray(X.swapaxes(0, 1))
    optimizer = optax.adam(LEARN_RATE)
    n_spiking = len(layers) - workload.has_readout - workload.is_held

    def held_outputs(params, x):
        dense, spiking, last = params
        current = jax.nn.relu(x @ dense["W"] + dense["b"]) @ spiking["W"] + spiking["b"]
        held = jnp.broadcast_to(current, (workload.n_steps, *current.shape))
        rates = run_layer(workload, {"b": spiking["b"]}, held, True).mean(axis=0)
        return [rates, rates @ last["W"] + last["b"]]

    def outputs(params, x):
        if workload.is_held:
            return held_outputs(params, x)
        x = x.astype(jnp.float32)
        return [x := run_layer(workload, p, x, k < n_spiking) for k, p in enumerate(params)]

    def loss(params, X, labels):
        y = outputs(params, X)[-1]
        if not workload.has_readout:
            return y.mean()
        logits = y if workload.is_held else jax.nn.softmax(y).sum(axis=0)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    def update(params, moments, X, labels):
        updates, moments = optimizer.update(jax.grad(loss)(params, X, labels), moments)
        return optax.apply_updates(params, updates), moments

    params = jax.tree.map(lambda value: jnp.array(value.T), layers)
    state, update = [params, optimizer.init(params)], jax.jit(update, donate_argnums=(0, 1))

    def step():
        state[:] = jax.block_until_ready(update(*state, X, labels))

    return step, lambda: [y.mean() for y in jax.jit(outputs)(state[0], X)[:n_spiking]]


if __name__ == "__main__":
    if sys.argv[1] != "JAX":  # so that no side's time to the first step includes its import
        import sparx  # noqa: F401
        import spyx  # noqa: F401

    report(prepare)
