"""The training workloads that every benchmark shares, and how a step is timed."""

import json
import re
import statistics
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class Workload:
    """LIF layers and a readout, whose `widths` run from the input to the classes.

    Without a readout, the loss is the last layer's mean firing rate. With `is_held`, they are
    `Relu >> SpikingLayer >> Softmax` on rows of pixels, which are held for the steps.
    """

    widths: tuple[int, ...]
    density: float
    recurrent: bool = False
    max_delay: int = 0
    batch: int = 64
    n_steps: int = 100
    has_readout: bool = True
    is_held: bool = False

    def data(self):
        rng = np.random.default_rng(0)
        spikes = rng.random((self.batch, self.n_steps, self.widths[0]), np.float32) < self.density
        X = (
            spikes[:, 0] * rng.random(spikes.shape[::2], np.float32)
            if self.is_held
            else np.uint8(spikes)
        )
        return X, rng.integers(self.widths[-1], size=self.batch)


MAIN = {
    "the line": Workload((784, 128, 64, 10), 0.2, batch=128, n_steps=25, is_held=True),
    "dense": Workload((700, 256, 256, 20), 0.05),
    "recurrent": Workload((700, 256, 256, 20), 0.05, recurrent=True),
    "delays": Workload((140, 256, 256, 20), 0.2, max_delay=24),
    "long delays": Workload((140, 256, 256, 20), 0.2, max_delay=99),
    "one layer, 512": Workload((512, 512), 0.05, batch=16, n_steps=500, has_readout=False),
    "one layer, 4096": Workload((4096, 4096), 0.05, batch=16, n_steps=500, has_readout=False),
}
SIZES = {
    "tiny": {"widths": (10, 10, 10), "density": 0.2, "batch": 1, "n_steps": 10},
    "one long sample": {"widths": (101, 101, 10), "density": 0.01, "batch": 1, "n_steps": 5000},
    "big batch": {"widths": (101, 101, 10), "density": 0.5, "batch": 256, "n_steps": 10},
    "wide": {"widths": (301, 2000, 10), "density": 0.01, "batch": 13, "n_steps": 10},
    "narrow": {"widths": (10, 10, 10), "density": 0.5, "batch": 256, "n_steps": 500},
}
KINDS = {"dense": {}, "recurrent": {"recurrent": True}, "delays": {"max_delay": 9}}
EXTREMES = {
    f"{kind}, {size}": Workload(**sizes, **options)
    for kind, options in KINDS.items()
    for size, sizes in SIZES.items()
}
GROWTH = {
    "base": {},
    "steps": {"n_steps": 2000},
    "batch": {"batch": 320},
    "width": {"widths": (200, 2000, 10)},
}
SCALED = {
    f"{kind}, {name}": replace(
        Workload((200, 200, 10), 0.05, batch=32, n_steps=200, **options), **more
    )
    for kind, options in KINDS.items()
    for name, more in GROWTH.items()
}
WORKLOADS = MAIN | EXTREMES | SCALED
LEARN_RATE = 1e-8  # small, so that firing rates stay near their start while steps are timed
TAU = 10.0


def median_ms(step, warm_up=3, repeats=15, seconds=3.0, fewest=4):
    """Slow steps get fewer repeats."""
    times = []
    while len(times) < warm_up + repeats and (sum(times) < seconds or len(times) < fewest):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[min(warm_up, len(times) // 4) :])


def medians_ms(steps, rounds=5, repeats=7, seconds=3.0):
    """Each step's time, taken in turns so that a drift in the machine's speed affects all alike."""
    return np.median(
        [[median_ms(step, 2, repeats, seconds) for step in steps] for _ in range(rounds)], axis=0
    )


def report(prepare):
    """Measure one side in this process, once for each line that `time_in_turns` sends.

    `prepare(side, workload, layers)` gives a training step, and a function for the firing rates.
    A side that takes many steps in a call has their number as its `n_steps`, after `lengthen`.
    """
    side, name, file = sys.argv[1:]
    layers = [{} for _ in WORKLOADS[name].widths[1:]]
    for key, value in np.load(file).items():
        number, quantity = key.split()
        layers[int(number)][quantity] = value
    start = time.perf_counter()
    step, firing_rates = prepare(side, WORKLOADS[name], layers)
    step()
    figures = {"first": time.perf_counter() - start}
    getattr(step, "lengthen", step)()
    step()
    print(flush=True)
    times = []
    for _ in sys.stdin:
        times.append(median_ms(step, 2, 50, 0.3, fewest=1) / getattr(step, "n_steps", 1))
        print(flush=True)
    # Unlike getrusage, this does not count what the parent process had.
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    figures |= {"ms": statistics.median(times), "mb": int(peak) / 1e3}
    print(json.dumps(figures | {"rates": [float(rate) for rate in firing_rates()]}))
