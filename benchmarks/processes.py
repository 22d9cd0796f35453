"""Train the delays workload in one process on one core, and in two on a core each (Linux)."""

import os
import socket
import subprocess
import sys
import time

N_STEPS, ROUNDS = 50, 3


def work(n_processes, rank, port):
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[rank]])
    import jax

    if n_processes > 1:
        address = f"127.0.0.1:{port}"
        jax.distributed.initialize(address, n_processes, rank, coordinator_bind_address=address)
    import numpy as np
    import ours
    from thinc.api import Adam
    from workloads import LEARN_RATE, WORKLOADS

    import snnlayers as snn

    workload = WORKLOADS["delays"]
    model = ours.build(workload)
    model = snn.data_parallel(model) if n_processes > 1 else model
    data = [np.concatenate([part[rank::n_processes]] * N_STEPS) for part in workload.data()]
    options = {"batch_size": workload.batch // n_processes, "epochs": 1, "progress": False}
    times = []
    for _ in range(3):  # the first compiles
        start = time.perf_counter()
        snn.fit(model, data, optimizer=Adam(LEARN_RATE, use_averages=False), **options)
        times.append(time.perf_counter() - start)
    print(1000 * min(times[1:]) / N_STEPS)


def measure(n_processes):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    options = {
        "env": os.environ | {"NUMBA_NUM_THREADS": "1"},
        "stdout": subprocess.PIPE,
        "text": True,
    }
    commands = [
        [sys.executable, __file__, *map(str, (n_processes, rank, port))]
        for rank in range(n_processes)
    ]
    workers = [subprocess.Popen(command, **options) for command in commands]
    return max(float(worker.communicate()[0].split()[-1]) for worker in workers)


if __name__ == "__main__":
    if sys.argv[1:]:
        work(*map(int, sys.argv[1:]))
    else:
        for _ in range(ROUNDS):
            one, two = measure(1), measure(2)
            print(
                f"one process {one:.1f} ms a step, two {two:.1f} ms: {one / two:.2f}x", flush=True
            )
