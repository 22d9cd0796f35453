"""Time a training step beside the peers, each side in a process of its own, taking turns.

python benchmarks/peers.py [--extremes] [--chart FILE] [WORKLOAD...]

"snnlayers" is `fit`. All sides get the same input and weights, and must fire alike.
"""

import argparse
import tempfile
from pathlib import Path

import delay_network
import numpy as np
import ours
from environments import time_in_turns
from matplotlib.figure import Figure
from workloads import EXTREMES, MAIN, WORKLOADS

from snnlayers import get_value

SIDES = {
    "snnlayers": (None, "ours.py", "fit"),
    "timed": (None, "ours.py", "fit, timed"),
    "core alone": (None, "ours.py", "fit, core"),
    "Trainer": (None, "ours.py", "Trainer"),
    "plain loop": (None, "ours.py", "loop"),
    **{name: ("jax", "peer_jax.py", name) for name in ("sparx", "Spyx")},
    **{name: ("torch", "peer_torch.py", name) for name in ("snnTorch", "SpikingJelly", "DCLS")},
}
HEADER = (
    "| Workload | Side | ms | To ours | First step, s | Peak MB | Firing |\n" + "|---" * 7 + "|"
)
PEERS = {False: ("sparx", "Spyx", "snnTorch", "SpikingJelly"), True: ("sparx", "DCLS")}


def sides_for(workload, only):
    sides = ["core alone", "Trainer", "plain loop", *PEERS[workload.max_delay > 0]]
    sides = ["timed", "Trainer", "plain loop", "sparx", "Spyx"] if workload.is_held else sides
    return ["snnlayers", *(side for side in sides if not only or side in only)]


def measure(name, folder, sides):
    workload, file = WORKLOADS[name], Path(folder, "weights.npz")
    arrays = {
        f"{number} {key}": get_value(layer, key)
        if "program" in layer.attrs
        else layer.get_param(key)
        for number, layer in enumerate(ours.build(workload).layers)
        for key in {"W", "b", "W_rec", "delay"} & set(layer.param_names)
    }
    np.savez(file, **arrays)
    commands = [(*SIDES[side], name, file) for side in sides]
    if not workload.has_readout:  # its loss is not one of `fit`'s
        commands = [
            (*c[:2], c[2].replace("fit", "loop").replace("Trainer", "loop"), *c[3:])
            for c in commands
        ]
    timed = time_in_turns(commands)
    results = dict(zip(sides, timed, strict=True))
    for side, result in results.items():
        # Some reset a step later, or smooth their delays, so the rates are close and not equal.
        rates = result["rates"], results["snnlayers"]["rates"]
        np.testing.assert_allclose(*rates, rtol=0.3, atol=0.01, err_msg=f"{side} on {name}")
    return results


def print_rows(name, results):
    for side, result in results.items():
        rates = ", ".join(f"{rate:.1%}" for rate in result["rates"])
        ratio = result["ms"] / results["snnlayers"]["ms"]
        figures = f"{result['ms']:.4g} | {ratio:.2f}x | {result['first']:.1f} | {result['mb']:.0f}"
        print(f"| {name} | {side} | {figures} | {rates} |", flush=True)


def draw(everything, file):
    figure = Figure(figsize=(10, 2 * -(-len(everything) // 3)), layout="constrained")
    for number, (name, results) in enumerate(everything.items(), 1):
        times = {
            side: result["ms"]
            for side, result in results.items()
            if side == "snnlayers" or SIDES[side][0]
        }
        ax = figure.add_subplot(
            -(-len(everything) // 3), 3, number, title=name, xlabel="ms per step"
        )
        colors = ["tab:green"] + ["silver"] * (len(times) - 1)
        ax.bar_label(ax.barh(list(times), times.values(), color=colors), fmt="{:,.0f}", padding=2)
        ax.invert_yaxis()
        ax.margins(x=0.25)
    figure.savefig(file)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD")
    parser.add_argument("--extremes", action="store_true", help="very small and lopsided sizes")
    parser.add_argument("--sides", type=lambda text: text.split(","), help="only these, beside fit")
    parser.add_argument("--chart", metavar="FILE")
    args, everything = parser.parse_args(), {}
    print(HEADER)
    with tempfile.TemporaryDirectory() as folder:
        for name in args.names or (EXTREMES if args.extremes else MAIN):
            everything[name] = measure(name, folder, sides_for(WORKLOADS[name], args.sides))
            print_rows(name, everything[name])
    if args.chart:
        draw(everything, args.chart)
    if not args.names and not args.extremes:
        print()
        delay_network.main()


if __name__ == "__main__":
    main()
