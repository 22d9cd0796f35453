"""Each feature at lopsided sizes and through each interface, against `core` alone, in ms.

python benchmarks/features.py [WORD...]   runs the rows whose names hold all the words
"""

import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from environments import run_script
from ours import on_backend
from thinc.api import Adam, chain, fix_random_seed
from workloads import SIZES, Workload, medians_ms

import snnlayers as snn
from snnlayers import Readout, SpikingLayer


def own_step(p, state, x):
    v = 0.9 * state[0] + x - 0.1 * state[1]
    s = snn.core.spike(v - 1, snn.SuperSpike())
    return s, (v * (1 - s), 0.95 * state[1] + s)


OPTIONS = {
    "LIF": {},
    "ALIF": {"neuron": snn.ALIF()},
    "Izhikevich": {"neuron": snn.Izhikevich()},
    "own neuron": {"neuron": snn.Neuron(own_step, initial=(0, 0))},
    "normalised": {"normalize": True, "dropout": 0.1},
    "feedback": {"recurrent": True},
    "delays": {"max_delay": 9},
    "axon delays": {"max_delay": 9, "per": "axon"},
    "feedback delays": {"recurrent_delay": (1, 9)},
}


def training(model, X, labels):
    truths, optimizer = np.eye(10, dtype=np.float32)[labels], Adam(1e-5)

    def step():
        guesses, backprop = model.begin_update(X)
        backprop((guesses - truths) / len(labels))
        model.finish_update(optimizer)

    return step


def through_fit(model, X, labels):
    """An epoch of eight batches, to be divided by eight."""
    data = np.concatenate([X] * 8), np.concatenate([labels] * 8)
    options = {"epochs": 1, "batch_size": len(X), "optimizer": Adam(1e-5), "progress": False}
    return partial(snn.fit, model, data, **options)


def through_to_jax(model, X, labels):
    params, apply = snn.to_jax(model)
    gradient = jax.jit(
        jax.grad(lambda p, X: -jnp.log(apply(p, X)[np.arange(len(X)), labels]).mean())
    )
    return lambda: jax.block_until_ready(gradient(params, X))


INTERFACES = {
    "step": training,
    "jit": lambda model, *data: training(snn.jit(model), *data),
    "fit": through_fit,
    "to_jax": through_to_jax,
    "predict": lambda model, X, _: partial(model.predict, X),
    "record": lambda model, X, _: partial(snn.record, model, X),
    "unequal": lambda model, X, labels: training(
        model, [x[: len(x) - i % len(x)] for i, x in enumerate(X)], labels
    ),
    "stream": lambda model, X, _: partial(snn.Stream(model), X[:, :1]),
}


def layer_cases():
    for size, sizes in SIZES.items():
        for feature, options in OPTIONS.items():
            for interface in INTERFACES if feature in ("LIF", "delays") else ("step",):

                def make(sizes=sizes, options=options, interface=interface):
                    X, labels = Workload(**sizes).data()
                    model = chain(SpikingLayer(sizes["widths"][1], **options), Readout(10))
                    return INTERFACES[interface](model.initialize(X=X), X, labels)

                yield f"{feature} | {size} | {interface}", make


def convolution():
    X, labels = np.random.random((16, 30, 2, 34, 34)) < 0.02, np.arange(16) % 10
    blocks = [
        part
        for n in (12, 32)
        for part in (snn.Conv2d(n, kernel_size=5), snn.LIF(), snn.SumPool2d())
    ]
    return training(chain(*blocks, snn.Flatten(), Readout(10)).initialize(X=X), X, labels)


def glm():
    spikes = np.random.random((16, 1000, 51)) < 0.05
    model = snn.SpikeGLM(max_delay=20, basis=5)
    return partial(snn.fit, model, (spikes, spikes), epochs=1, progress=False)


def binning():
    events = np.sort(np.random.random(10**6)) * 1000, np.random.randint(700, size=10**6)
    return partial(snn.data.bin_events, events, 700)


def one_step(**options):
    return partial(
        snn.Stream(SpikingLayer(256, 256, **options).initialize()),
        np.random.random((1, 1, 256)) < 0.05,
    )


def encoding(code, shape):
    return partial(code, np.random.random(shape).astype(np.float32))


OTHERS = {
    "convolution | 16 x 30 frames of 34 x 34 | step": convolution,
    "GLM | 51 cells, 16,000 steps | fit": glm,
    "binning | a million events | function": binning,
    "rate code | 256 x 784, 25 steps | function": partial(encoding, snn.encode.rate, (256, 784)),
    "latency code | 256 x 784, 25 steps | function": partial(
        encoding, snn.encode.latency, (256, 784)
    ),
    "delta code | 64 x 1000 x 10 | function": partial(encoding, snn.encode.delta, (64, 1000, 10)),
    **{
        f"{name} | one step of 256 neurons | stream": partial(one_step, **OPTIONS[name])
        for name in ("LIF", "feedback", "delays", "feedback delays")
    },
}


def main(words):
    print("| Feature | Size | Interface | ms | `core` alone | Ratio |\n" + "|---" * 6 + "|")
    for name, make in (dict(layer_cases()) | OTHERS).items():
        if all(word in name for word in words):
            fix_random_seed(0)
            step = make()
            steps = [partial(on_backend, backend, step) for backend in ("auto", "core")]
            for compile_ in steps * 2:
                compile_()
            n_batches = 8 if name.endswith("| fit") and "GLM" not in name else 1
            ours, core = medians_ms(steps, 3, 100, 0.08) / n_batches
            print(f"| {name} | {ours:.3g} | {core:.3g} | {core / ours:.1f}x |", flush=True)
    if not words:
        for name, ms in run_script("torch", "peer_features.py").items():
            print(f"{name}: {ms:.3g} ms")


if __name__ == "__main__":
    main(sys.argv[1:])
