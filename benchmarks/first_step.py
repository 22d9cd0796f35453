"""The seconds from a new model to the end of its first step in `fit`, imports aside."""

import os
import subprocess
import sys
import tempfile
import time


def work(name):
    import ours
    from workloads import WORKLOADS

    from snnlayers import fit

    data, start = WORKLOADS[name].data(), time.perf_counter()
    fit(ours.build(WORKLOADS[name]), data, epochs=1, batch_size=len(data[0]), progress=False)
    print(time.perf_counter() - start)


def measure(name, caches):
    env = os.environ | {"NUMBA_CACHE_DIR": caches, "XDG_CACHE_HOME": caches}
    return float(subprocess.check_output([sys.executable, __file__, name], env=env))


if __name__ == "__main__":
    if sys.argv[1:]:
        work(sys.argv[1])
    else:
        print("| Workload | With empty caches | Afterwards |\n|---|---|---|")
        for name in ("the line", "dense", "recurrent", "delays"):
            with tempfile.TemporaryDirectory() as caches:
                cold, *warm = (measure(name, caches) for _ in range(4))
            print(f"| {name} | {cold:.1f} | {sorted(warm)[1]:.1f} |", flush=True)
