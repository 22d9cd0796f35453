"""Time a training step on the kernels and on `core` alone.

python benchmarks/backends.py [WORKLOAD...]
"""

import sys

import ours
from workloads import WORKLOADS, median_ms

from snnlayers import use_backend


def main(names):
    print("| Workload | Kernels, ms | `core`, ms | Ratio | Firing rates |\n|---|---|---|---|---|")
    for name in names or WORKLOADS:
        workload, times = WORKLOADS[name], {}
        for backend in ("core", "auto"):
            model = ours.build(workload)
            with use_backend(backend):
                times[backend] = median_ms(ours.training_step(model, workload))
        rates = ", ".join(f"{rate:.1%}" for rate in ours.firing_rates(model, workload))
        ratio = times["core"] / times["auto"]
        print(f"| {name} | {times['auto']:.1f} | {times['core']:.1f} | {ratio:.1f}x | {rates} |")


if __name__ == "__main__":
    main(sys.argv[1:])
