"""Where a training step's time goes, in ms: the two passes, and Thinc's Adam.

python benchmarks/phases.py [WORKLOAD...]
"""

import sys
from time import perf_counter

import numpy as np
import ours
from thinc.api import Adam
from workloads import KINDS, LEARN_RATE, WORKLOADS

LOSING = (
    *(f"{kind}, tiny" for kind in KINDS),
    *("dense, big batch", "recurrent, big batch", "dense, wide"),
)


def phases(workload, seconds=2.0):
    model, optimizer = ours.build(workload), Adam(LEARN_RATE)
    (X, labels), rows = workload.data(), []
    truths = np.eye(workload.widths[-1], dtype=np.float32)[labels]
    while len(rows) < 5 or rows[-1][0] - rows[2][0] < seconds:
        marks = [perf_counter()]
        guesses, backprop = model.begin_update(X)
        marks.append(perf_counter())
        backprop((guesses - truths) / len(X))
        marks.append(perf_counter())
        model.finish_update(optimizer)
        rows.append([*marks, perf_counter()])
    return 1000 * np.median(np.diff(rows[2:]), axis=0)


if __name__ == "__main__":
    print("| Workload | Forward | Backward | Adam |\n|---|---|---|---|")
    for name in sys.argv[1:] or LOSING:
        print(f"| {name} |", *(f"{ms:.2g} |" for ms in phases(WORKLOADS[name])), flush=True)
