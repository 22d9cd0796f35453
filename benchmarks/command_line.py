"""The wall time of the commands on the spoken digits, start-up included, against `core` alone.

SNNLAYERS_DATA=... python benchmarks/command_line.py
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

DATA = Path(os.environ["SNNLAYERS_DATA"], "data")
LAUNCH = """
import sys, snnlayers, snnlayers.cli
with snnlayers.use_backend(sys.argv[1]):
    sys.exit(snnlayers.cli.main(sys.argv[2:]))
"""


def seconds(backend, arguments):
    start = time.perf_counter()
    command = [sys.executable, "-c", LAUNCH, backend, *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


def main():
    print("| Command | Seconds | `core` alone | Ratio |\n|---|---|---|---|")
    train, test = (DATA / f"spoken_digits_{part}.h5" for part in ("train", "test"))
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model")
        commands = {
            "`train`, 3 epochs of 2,700": [
                "train",
                train,
                "--epochs=3",
                "--overwrite",
                "--out",
                model,
            ],
            "`predict`, 300": ["predict", model, test],
            "`predict`, 2,700": ["predict", model, train],
        }
        for name, arguments in commands.items():
            seconds("auto", arguments)  # fills the kernels' cache
            ours, core = (seconds(backend, arguments) for backend in ("auto", "core"))
            print(f"| {name} | {ours:.1f} | {core:.1f} | {core / ours:.1f}x |", flush=True)


if __name__ == "__main__":
    main()
