"""The delay network beside adseq, in µs per step."""

import tempfile
from pathlib import Path

import numpy as np
from environments import run_script

from snnlayers.recipes import delay_bench, delay_network

PAIRS = {"newest": "newest", "lossless": "4"}  # adseq's lossless ring needs 29 GB in reverse mode


def main():
    weight, delays = delay_network.make_network()
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "network"), weight=weight, delays=delays)
        theirs = run_script("jax", "peer_adseq.py", Path(folder, "network.npz"))
    for queue, their_queue in PAIRS.items():
        n_spikes = delay_network.simulate(weight, delays, queue=queue)[1].sum()
        assert n_spikes == theirs[their_queue]["spikes"], "the two sides must fire alike"

    print("| Queue | Mode | Ours, µs | Memory, MB | adseq, µs | Ratio |\n|---|---|---|---|---|---|")
    for ours in delay_bench.run_bench(100, 10_000, list(PAIRS))["results"]:
        peer, time = theirs[PAIRS[ours["queue"]]][ours["mode"]], ours["us_per_step"]
        versus = f"{peer} | " if isinstance(peer, str) else f"{peer:.1f} | {peer / time:.1f}x"
        case = f"{ours['queue']} | {ours['mode']}"
        print(f"| {case} | {time:.1f} | {ours['memory_mb']:.0f} | {versus} |")


if __name__ == "__main__":
    main()
