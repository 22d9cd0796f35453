"""Seconds to a converged GLM fit, beside scikit-learn and NeMoS.

SNNLAYERS_DATA=... python benchmarks/glm_fit.py [hour]

With "hour" it fits an hour of 100 units alone, and reports the process's peak memory.
"""

import os
import resource
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
from environments import run_script
from workloads import median_ms

import snnlayers as snn

RECORDINGS = Path(os.environ["SNNLAYERS_DATA"], "data/recordings")
RIDGE = 1.0  # without one, a refractory lag has no best weight for the sides to agree on


def receptor():
    times = np.loadtxt(RECORDINGS / "grasshopper_spike_times1.txt")
    return snn.data.bin_events([times], time_unit="us"), {}


def three_units():
    with h5py.File(RECORDINGS / "A8604-211122.nwb") as file:
        trains = np.split(file["units/spike_times"][:], file["units/spike_times_index"][:-1])
    spikes = snn.data.bin_events(trains, time_unit="s")
    return spikes.clip(0, 1), {"max_delay": 100, "basis": 8}


def simulated(n_cells=20, minutes=10):
    """Refractory cells at 2 to 20 Hz, a tenth of their pairs coupled."""
    np.random.seed(0)
    teacher = snn.SpikeGLM(n_cells).initialize()
    shape = n_cells, n_cells, 1
    filters = np.random.normal(0, 0.7, shape) * (np.random.random(shape) < 0.1) * np.hanning(10)
    filters[range(n_cells), range(n_cells)] = -8 * np.exp(-np.arange(10) / 2)
    snn.set_value(teacher, "W", filters)
    snn.set_value(teacher, "b", np.log(np.geomspace(0.002, 0.02, n_cells)))
    return np.concatenate([snn.sample_spikes(teacher, 60_000)[0] for _ in range(minutes)]), {}


CASES = {
    "A grasshopper's receptor, 10 s, 10 lags": receptor,
    "3 units, 18 minutes, 100 lags in 8 cosines": three_units,
    "20 simulated cells, 10 minutes, 10 lags": simulated,
}


def fitted(spikes, **options):
    glm = snn.SpikeGLM(**options)
    snn.fit(glm, spikes, progress=False)
    return glm


def compare(name):
    spikes, options = CASES[name]()
    glm = fitted(spikes, ridge=RIDGE, **options)
    ours = median_ms(lambda: fitted(spikes, ridge=RIDGE, **options), 1, 9, 10.0, 3) / 1000
    values = {key: snn.get_value(glm, key) for key in ("W", "basis")}
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "case"), spikes=spikes, ridge=RIDGE, **values)
        peers = run_script("glm", "peer_glm.py", Path(folder, "case.npz"))
    cells = [f"{seconds:.3g} ({how})" for seconds, how in peers.values()]
    ratio = min(seconds for seconds, _ in peers.values()) / ours
    print(f"| {name} | {ours:.3g} | {' | '.join(cells)} | {ratio:.1f}x |", flush=True)


def hour():
    spikes, start = simulated(100, 60)[0], time.perf_counter()
    score = snn.evaluate(fitted(spikes), spikes)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    seconds = time.perf_counter() - start
    print(f"{spikes.sum():,} spikes: {seconds:.0f} s, {peak:.1f} GB, log-likelihood {score:.5f}")


if __name__ == "__main__":
    if sys.argv[1:] == ["hour"]:
        hour()
    else:
        print("| Recording | Ours | scikit-learn | NeMoS | Ratio |\n|---|---|---|---|---|")
        for name in CASES:
            compare(name)
