"""What the display and `profile` cost, and how surely `compare` tells a slowdown from noise.

python benchmarks/profiling.py [display | profile | compare]
"""

import os
import pty
import subprocess
import sys
import tempfile
import termios
import threading
import time
from itertools import permutations

import numpy as np
import ours
from thinc.api import Adam, Model, chain, fix_random_seed
from workloads import LEARN_RATE, WORKLOADS

import snnlayers as snn
from snnlayers.timing import handlers

N_RUNS = 9


def terminal():
    ours_end, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    drain = threading.Thread(target=lambda: list(iter(lambda: os.read(ours_end, 65536), b"")))
    drain.daemon = True
    drain.start()
    return open(theirs, "w", encoding="utf-8")


def display():
    """Two runs differ by more than the display takes, so its own calls are timed."""
    from snnlayers.training import progress

    spent = [0.0]

    def timing(function):
        def timed(*args):
            start = time.perf_counter()
            result = function(*args)
            spent[0] += time.perf_counter() - start
            return result

        return timed

    sys.stderr, module = terminal(), sys.modules["snnlayers.timing.benchmark"]
    module._log_steps = timing(module._log_steps)
    for owner, name in (
        (progress.Progress, "tick"),
        (progress.Progress, "end_epoch"),
        (handlers.Display, "finish"),
    ):
        setattr(owner, name, timing(getattr(owner, name)))
    workload = WORKLOADS["the line"]
    model = ours.build(workload)
    for layer in model.layers[:2]:
        snn.benchmark(layer)
    data = [np.concatenate([part] * 400) for part in workload.data()]
    for _ in range(3):
        spent[0], start = 0.0, time.perf_counter()
        snn.fit(model, data, batch_size=workload.batch, optimizer=Adam(LEARN_RATE))
        whole = time.perf_counter() - start
    print(f"The display in a terminal takes {spent[0] / whole:.2%} of fit on the line")


def profile():
    for name in ("the line", "dense", "delays"):
        workload = WORKLOADS[name]
        model, (X, labels) = ours.build(workload), workload.data()
        trainer = snn.Trainer(model, Adam(LEARN_RATE))

        def fastest_step():
            return min(timed(trainer.step, X, labels) for _ in range(15))  # noqa: B023

        times = []
        for _ in range(5):
            plain = fastest_step()
            with snn.profile(model):
                times.append((plain, fastest_step()))
        without, with_profile = 1000 * np.median(times, axis=0)
        print(f"{name}: a step takes {without:.2f} ms, and {with_profile:.2f} ms when profiled")


def timed(function, *args):
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def slowed(layer, share):
    """The same work, and then a share of its time again."""

    def stretched(function, *args):
        start = time.perf_counter()
        result = function(*args)
        end = start + (1 + share) * (time.perf_counter() - start)
        while time.perf_counter() < end:
            pass
        return result

    def forward(model, X, is_train):
        Y, backprop = stretched(layer, X, is_train)
        return Y, lambda dY: stretched(backprop, dY)

    return Model("second", forward)


def one_run(share, file):
    fix_random_seed(0)
    X, gradient = np.random.random((32, 80, 100)) < 0.1, np.ones((32, 10), np.float32)
    layers = (
        snn.SpikingLayer(128, max_delay=20),
        snn.SpikingLayer(128, recurrent=True),
        snn.Readout(10),
    )
    chain(*layers).initialize(X=X)
    model = chain(layers[0], slowed(layers[1], float(share)), layers[2])
    with snn.profile(model) as report:
        for _ in range(400):
            model.begin_update(X)[1](gradient)
    report.save(file)


def compare():
    with tempfile.TemporaryDirectory() as folder:
        files = [[f"{folder}/{share}-{n}" for n in range(N_RUNS)] for share in (0, 0.3)]
        for pair in zip(*files, strict=True):
            for share, file in zip(("0", "0.3"), pair, strict=True):
                subprocess.run([sys.executable, __file__, "one_run", share, file], check=True)
        same, slow = ([snn.Report.load(file) for file in own] for own in files)
    for size in (1, 3):
        groups = [slice(first, first + size) for first in range(0, N_RUNS, size)]
        alarms = [bool(snn.compare(same[a], same[b]).slower) for a, b in permutations(groups, 2)]
        marked = [
            {row.name for row in snn.compare(same[a], slow[b]).slower}
            for a in groups
            for b in groups
        ]
        print(
            f"{size} a side: the same model fails {sum(alarms)} of {len(alarms)} comparisons, and "
            f"the slowed layer alone is marked in {marked.count({'second'})} of {len(marked)}"
        )


if __name__ == "__main__":
    for job in [sys.argv[1:]] if sys.argv[1:] else [["profile"], ["compare"], ["display"]]:
        globals()[job[0]](*job[1:])
