"""A training step on NumpyOps, on JaxOps and under `jit`, in ms."""

import numpy as np
from thinc.api import Adam, Relu, Softmax, chain, fix_random_seed, use_ops
from workloads import medians_ms

from snnlayers import Readout, SpikingLayer, jit

CASES = {
    "Relu 784-512-512-10, batch 256": (lambda: [Relu(512), Relu(512), Softmax(10)], (256, 784)),
    "Relu 784-128-10, batch 32": (lambda: [Relu(128), Softmax(10)], (32, 784)),
    "Relu 8-8-10, batch 4": (lambda: [Relu(8), Softmax(10)], (4, 8)),
    "Relu >> SpikingLayer >> Softmax, batch 128": (
        lambda: [Relu(128), SpikingLayer(64), Softmax(10)],
        (128, 784),
    ),
    "8-8-10 spiking, 10 steps, batch 1": (lambda: [SpikingLayer(8), Readout(10)], (1, 10, 8)),
    "700-256-256-10 spiking, 100 steps, batch 64": (
        lambda: [SpikingLayer(256), SpikingLayer(256), Readout(10)],
        (64, 100, 700),
    ),
}


def training_step(make_layers, shape, ops="numpy", wrap=lambda model: model):
    fix_random_seed(0)
    X = np.random.random(shape).astype(np.float32)
    X = X < 0.05 if X.ndim == 3 else X
    truths = np.eye(10, dtype=np.float32)[np.random.randint(10, size=len(X))]
    with use_ops(ops):
        model, optimizer = wrap(chain(*make_layers()).initialize(X=X)), Adam(1e-4)

    def step():
        guesses, backprop = model.begin_update(X)
        backprop((guesses - truths) / len(X))
        model.finish_update(optimizer)

    return step


def main():
    print("| Model | NumpyOps | JaxOps | `jit` |\n|---|---|---|---|")
    for name, case in CASES.items():
        steps = training_step(*case), training_step(*case, "jax"), training_step(*case, wrap=jit)
        plain, *others = medians_ms(steps)
        print(f"| {name} | {plain:.3g} |", *(f"{ms:.3g} ({plain / ms:.1f}x) |" for ms in others))


if __name__ == "__main__":
    main()
