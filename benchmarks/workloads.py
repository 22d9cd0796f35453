"""The training workloads that every benchmark shares."""

import statistics
import time
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Workload:
    """Hidden LIF layers and a readout; `widths` runs from the input to the classes."""

    widths: tuple[int, ...]
    density: float
    recurrent: bool = False
    max_delay: int = 0
    batch: int = 64
    n_steps: int = 100

    def data(self):
        rng = np.random.default_rng(0)
        spikes = rng.random((self.batch, self.n_steps, self.widths[0])) < self.density
        return spikes.astype(np.uint8), rng.integers(self.widths[-1], size=self.batch)


WORKLOADS = {
    "dense": Workload((700, 256, 256, 20), 0.05),
    "recurrent": Workload((700, 256, 256, 20), 0.05, recurrent=True),
    "delays": Workload((140, 256, 256, 20), 0.2, max_delay=24),
    "long delays": Workload((140, 256, 256, 20), 0.2, max_delay=99),
}
LEARN_RATE = 1e-4  # small, so that firing rates stay near their start while steps are timed


def median_ms(step, warm_up=3, repeats=15):
    times = []
    for _ in range(warm_up + repeats):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[warm_up:])


def medians_ms(steps, rounds=5):
    """Each step's time, taken in turns so that a drift in the machine's speed affects all alike."""
    return np.median([[median_ms(step, 2, 7) for step in steps] for _ in range(rounds)], axis=0)
