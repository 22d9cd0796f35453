"""Check and time snnlayers on whatever device JAX finds, beside plain jitted JAX and PyTorch.

python benchmarks/accelerator.py [--extremes] [WORKLOAD...]

With PyTorch installed beside snnlayers it needs no network. It fails if a check does.
"""

import argparse
import os
import sys
import tempfile
from importlib.util import find_spec

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the sides share the device

import jax
import numpy as np
import peers
from features import OPTIONS
from thinc.api import Adam, chain, fix_random_seed
from workloads import EXTREMES, MAIN

import snnlayers as snn

SEQUENCE, FRAMES = (4, 30, 12), (2, 6, 2, 8, 8)
MORE = {
    "long delays": {"max_delay": 40},
    "very long delays": {"max_delay": 200},
    "queues": {"max_delay": 5, "recurrent_delay": (1, 5), "queue": 2},
    "segments": {"max_delay": 5, "checkpoint": True},
    "spike times": {"neuron": snn.LIF(tau_syn=3, gradient="spike_time")},
}
TOLERANCE = 1e-3


def cases():
    for name, options in (OPTIONS | MORE).items():
        yield name, [snn.SpikingLayer(16, **options)], SEQUENCE
    yield "held rows", [snn.SpikingLayer(16), snn.Repeat(3)], SEQUENCE[::2]
    yield "convolution", [snn.Conv2d(4), snn.LIF(), snn.MaxPool2d(), snn.Flatten()], FRAMES


def difference(found, expected):
    pairs = zip(*map(jax.tree.leaves, (found, expected)), strict=True)
    return max(
        np.abs(np.asarray(a) - np.asarray(b)).max() / (np.abs(b).max() or 1) for a, b in pairs
    )


def check(layers, shape):
    """The device against float64 on the CPU, a stream against one run, a step against Thinc's."""
    X, labels = (np.random.random(shape) < 0.3).astype(np.float32), np.arange(shape[0]) % 3
    model = chain(*layers, snn.Readout(3, reduce=None)).initialize(X=X)
    params, apply = snn.to_jax(model)
    measure = jax.jit(
        jax.value_and_grad(lambda params, X: jax.numpy.log(apply(params, X)[..., 0]).mean())
    )
    found = measure(params, X)
    with jax.enable_x64(), jax.default_device(jax.devices("cpu")[0]):
        expected = jax.tree.map(
            np.asarray, measure(jax.tree.map(np.float64, params), np.float64(X))
        )

    whole, stream = model.predict(X), snn.Stream(model)
    chunks = np.concatenate([stream(part) for part in np.split(X, 2 if X.ndim > 2 else 1, 1)], 1)
    compiled, plain, tags = model.copy(), model, np.repeat(labels[:, None, None], whole.shape[1], 1)
    fix_random_seed(0)
    snn.Trainer(compiled, Adam(0.01, eps=1e-3)).step(X, tags)
    fix_random_seed(0)
    guesses, backprop = plain.begin_update(X)
    backprop((guesses - (tags == np.arange(3))) / tags.size)
    plain.finish_update(Adam(0.01, eps=1e-3))
    stepped = [snn.to_jax(form)[0] for form in (compiled, plain)]
    return difference(found, expected), difference(chunks, whole), difference(*stepped)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD")
    parser.add_argument("--extremes", action="store_true", help="very small and lopsided sizes")
    args, worst = parser.parse_args(), 0.0
    print(f"JAX {jax.__version__} on {jax.device_count()} x {jax.devices()[0].device_kind}\n")
    print("| Check | Against float64 | Stream | Compiled step |\n" + "|---" * 4 + "|")
    for name, layers, shape in cases():
        fix_random_seed(0)
        errors = check(layers, shape)
        worst = np.max([worst, *errors])
        print(f"| {name} | {' | '.join(f'{error:.0e}' for error in errors)} |", flush=True)

    peers.SIDES["JAX"] = None, "peer_jax.py", "JAX"
    peers.SIDES["PyTorch"] = None if find_spec("torch") else "torch", "peer_plain_torch.py", ""
    everything = EXTREMES if args.extremes else MAIN
    print(f"\n{peers.HEADER}")
    with tempfile.TemporaryDirectory() as folder:
        for name in args.names or [name for name in everything if everything[name].has_readout]:
            sides = ["snnlayers", "Trainer", "plain loop", "JAX", "PyTorch"]
            peers.print_rows(name, peers.measure(name, folder, sides))
    if not worst <= TOLERANCE:
        sys.exit(f"A check is off by {worst:.0e}, and {TOLERANCE:.0e} is allowed")


if __name__ == "__main__":
    main()
