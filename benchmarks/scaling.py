"""A training step's time and peak memory at ten times the steps, the batch and the width."""

import tempfile
from pathlib import Path

import numpy as np
from environments import time_in_turns
from workloads import SCALED


def main():
    print("| Workload | Work | ms | Time | Peak MB |\n" + "|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as folder:
        np.savez(file := Path(folder, "no weights.npz"))
        for name, workload in SCALED.items():
            result, (n_in, n, n_out) = (
                time_in_turns([(None, "ours.py", "loop", name, file)])[0],
                workload.widths,
            )
            work = workload.batch * workload.n_steps * n * (n_in + n_out + n * workload.recurrent)
            if name.endswith("base"):
                base_work, base_ms = work, result["ms"]
            figures = f"{result['ms']:.1f} | {result['ms'] / base_ms:.1f}x | {result['mb']:.0f}"
            print(f"| {name} | {work / base_work:.0f}x | {figures} |", flush=True)


if __name__ == "__main__":
    main()
