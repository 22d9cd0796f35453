"""Each kernel on one core, at the main workloads' sizes, against what that core can do.

The arithmetic limit is NumPy's large matrix product, and the memory limit is its copy.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import jax
import numpy as np
from workloads import median_ms

from snnlayers import core
from snnlayers.kernels.neurons import loops
from snnlayers.kernels.neurons.population import NeuronKernel
from snnlayers.kernels.support.memory import padded_copy, padded_zeros
from snnlayers.kernels.synapses import offsets, products
from snnlayers.kernels.synapses.feedback_loops import _gather

N, ROWS = 256, 800  # a group of 8 samples and 100 steps


def giga_rate(amount, function, *args):
    return amount / median_ms(lambda: function(*args), 5, 200, 0.5) / 1e6


def main():
    rng = np.random.default_rng(0)
    square, block = rng.random((1024, 1024), np.float32), np.ones(2**20, np.float32)
    limits = {
        "multiply-adds": giga_rate(1024**3, np.matmul, square, square),
        "bytes": giga_rate(2 * block.nbytes, np.copyto, block.copy(), block),
    }
    spikes = (rng.random((ROWS, N)) < 0.06).astype(np.float32)
    weight, out = rng.random((N, N), np.float32), np.zeros_like(spikes)
    events = np.zeros(ROWS + 1, np.int32), np.zeros(out.size, np.int32), np.zeros(out.size, "f")
    products.find_events(spikes, *events)
    table, lags = padded_copy(weight), 8 * rng.integers(25, size=(N, N), dtype=np.int32)
    trains, arrived, sums = (
        padded_zeros(N, ROWS + 300),
        padded_zeros(N, ROWS),
        np.zeros((2, N, N), "f"),
    )
    neuron = core.LeakyIntegrateAndFire()
    coefficients = neuron.coefficients({"tau_mem": 10.0, "threshold": 1.0}, 1.0)
    lif = NeuronKernel(neuron, jax.tree.structure(coefficients), 1).step()
    neurons = (
        padded_zeros(2, N),
        padded_zeros(8, 1, N),
        spikes.reshape(8, -1, N),
        np.full(8, 100, "i"),
    )
    dense = ROWS * N * N
    by_arithmetic = {
        "dense product": (dense, products.add_product, spikes, table, out, out),
        "product by events": (N * spikes.sum(), products.add_event_rows, *events, table, out, out),
        "delays": (dense, offsets.add_at_offsets, trains, weight, lags, 23, ROWS, arrived),
        "delays' gradients": (
            2 * dense,
            offsets.correlate,
            trains,
            lags,
            arrived,
            arrived,
            ROWS,
            sums,
        ),
        "feedback delays, backward": (
            8 * N * N,
            _gather,
            trains,
            weight,
            lags,
            0,
            out[:N],
        ),
    }
    by_memory = {
        "finding events": (spikes.nbytes, products.find_events, spikes, *events),
        "LIF step": (2 * spikes.nbytes, loops.run, lif, *neurons, out.reshape(8, -1, N)),
    }
    print("| Kernel | Rate | Of the limit |\n|---|---|---|")
    for (unit, limit), cases in zip(limits.items(), (by_arithmetic, by_memory), strict=True):
        for name, case in cases.items():
            rate = giga_rate(*case)
            print(f"| {name} | {rate:.1f} G {unit}/s | {rate / limit:.0%} of {limit:.1f} |")


if __name__ == "__main__":
    main()
