"""The delay network on adseq's queues. It runs in adseq's own environment and prints JSON."""

import json
import sys

import adseq
import jax
import jax.numpy as jnp
import numpy as np
from workloads import median_ms

DT, N_STEPS = 0.025, 10_000
QUEUES = {"newest": adseq.SingleSpike, "4": adseq.FIFORing.sized(4)}


@jax.custom_jvp
def fire(excess):
    return (excess >= 0).astype(excess.dtype)


fire.defjvps(lambda tangent, _, excess: tangent / (1 + abs(excess)) ** 2)


def count_spikes(weight, delays, queue):
    n = len(weight)
    settings = {"dt_ms": DT, "vthres": 1.0, "tau_syn_ms": 2.0, "max_delay_ms": 7}
    synapses = adseq.mk_synapses(queue, delay_ms=delays.ravel(), n=n * n, **settings)

    def step(state, time):
        voltage, synapses = state
        line = synapses.isyn.reshape(n, n).sum(axis=0)
        spikes, current = fire(voltage - 1), weight @ jnp.roll(line, 1) + (time < 2)
        after = (1 - spikes) * (np.exp(-DT / 10) * voltage + current * DT)
        synapses = synapses.timestep_spike_detect_pre(time, voltage.repeat(n), after.repeat(n))
        return (after, synapses), spikes

    return jax.lax.scan(step, (jnp.zeros(n), synapses), jnp.arange(N_STEPS) * DT)[1].sum()


def measure(weight, delays, queue):
    def count(weight, delays):
        return count_spikes(weight, delays, queue)

    modes = {
        "simulation": count,
        "jacfwd": lambda w, d: jax.jacfwd(lambda by: count(w * by, d * by))(1.0),
        "jacrev": jax.jacrev(count, (0, 1)),
    }
    figures = {"spikes": float(count(weight, delays))}
    for mode, function in modes.items():
        try:
            compiled = jax.jit(function).lower(weight, delays).compile()
        except Exception as error:
            figures[mode] = f"raises {type(error).__name__}"
            continue
        ms = median_ms(lambda run=compiled: jax.block_until_ready(run(weight, delays)), 1, 3)
        figures[mode] = 1000 * ms / N_STEPS
    return figures


if __name__ == "__main__":
    network = np.load(sys.argv[1])
    arrays = network["weight"], network["delays"]
    print(json.dumps({name: measure(*arrays, queue) for name, queue in QUEUES.items()}))
