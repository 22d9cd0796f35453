"""The `snnlayers` command."""

import argparse
import csv
import json
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from thinc.api import fix_random_seed

from .bridge.host import Host
from .data import load_heidelberg
from .recipes import classifier, delay_bench
from .recipes.demo import run_demo
from .timing.display import escape
from .timing.log import log_timings
from .training.saving import load, reserved, save


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    try:
        args.run(args)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        return 0
    except (ValueError, TypeError, OSError, FloatingPointError, MemoryError) as error:
        print(f"snnlayers: error: {escape(str(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="snnlayers", description="Spiking networks with delays.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    demo = command("demo", "Train on a generated timing task and show the layers' timings.")
    demo.add_argument("--seed", type=int, default=0)
    demo.set_defaults(run=lambda args: run_demo(args.seed))

    train = command("train", "Train a delayed spiking network on an SHD-style file and save it.")
    option = train.add_argument
    option("file", type=Path, help="the training data (.h5)")
    option("--test", type=Path, metavar="FILE", help="data to score the finished model on")
    option("--out", type=Path, metavar="FOLDER", help="where to save (default: NAME.model, here)")
    option("--overwrite", action="store_true", help="replace a model that is already there")
    option("--epochs", type=int, default=20, help="default: 20")
    option(
        "--hidden", type=int, nargs="+", default=[128, 128], metavar="N", help="default: 128 128"
    )
    option("--max-delay", type=float, default=24, metavar="BINS", help="default: 24")
    option("--bin-width", type=float, default=10, metavar="MS", help="default: 10")
    option("--channels", type=int, metavar="N", help="default: as many as the files use")
    option(
        "--valid", type=float, default=0.1, metavar="SHARE", help="picks the epoch; default: 0.1"
    )
    option("--seed", type=int, default=0)
    train.set_defaults(run=_train)

    predict = command("predict", "Classify each sample of an SHD-style file, as CSV on stdout.")
    predict.add_argument("model", type=Path, help="a folder written by `snnlayers train`")
    predict.add_argument("file", type=Path, help="the data (.h5)")
    predict.set_defaults(run=_predict)

    bench = command("bench", "Time the delay network and its gradients under each queue policy.")
    option = bench.add_argument
    option("--n", type=int, default=100, help="neurons; default: 100")
    option("--steps", type=int, default=10_000, help="steps of 0.025 ms; default: 10000")
    option("--queues", nargs="+", metavar="Q", help="default: none lossless newest oldest 4")
    option("--json", action="store_true", help="print JSON and not a table")
    option("--plot", type=Path, metavar="FILE", help="draw the network's activity")
    bench.set_defaults(run=_bench)
    return parser


def _train(args: argparse.Namespace) -> None:
    # Whatever can be refused is refused before the training time is spent.
    out = args.out or Path(f"{args.file.stem}.model")
    with reserved(out, overwrite=args.overwrite):
        _train_into(out, args)


def _train_into(out: Path, args: argparse.Namespace) -> None:
    binning = {"bin_width": args.bin_width, "n_channels": args.channels}
    data = load_heidelberg(args.file, **binning)
    test = None if args.test is None else load_heidelberg(args.test, **binning)
    if test is not None:
        if test.labels is None or not len(test.labels):
            raise ValueError(f"{args.test} has no labels to score the model by")
        n_channels = max(data.spikes.shape[2], test.spikes.shape[2])
        data, test = data.with_channels(n_channels), test.with_channels(n_channels)

    fix_random_seed(args.seed)
    model = classifier.train_classifier(
        data,
        hidden=args.hidden,
        max_delay=args.max_delay,
        epochs=args.epochs,
        valid_share=args.valid,
    )
    save(model, out)
    print(f"Saved the model in {out}")
    if test is not None:
        print(f"Test accuracy: {_score(classifier.classify(model, test), test.labels)}")


def _predict(args: argparse.Namespace) -> None:
    model = load(args.model)
    data = classifier.read_for(model, args.file)
    with log_timings(enabled=False):
        probabilities = classifier.classify(model, data)
    names = [_as_cell(name) for name in model.attrs["inputs"]["class_names"]]
    table = csv.writer(sys.stdout, lineterminator="\n")
    table.writerow(["sample", "label", "class", "probability"])
    for sample, row in enumerate(probabilities):
        table.writerow([sample, row.argmax(), names[row.argmax()], f"{row.max():.4f}"])
    if data.labels is not None and len(data.labels):
        print(f"Accuracy: {_score(probabilities, data.labels)}", file=sys.stderr)


def _bench(args: argparse.Namespace) -> None:
    if args.plot:
        delay_bench.draw(args.n, args.steps, args.plot)
    report = delay_bench.run_bench(args.n, args.steps, args.queues or delay_bench.QUEUES)
    print(json.dumps(report, indent=1) if args.json else delay_bench.as_table(report))


def _as_cell(name: str) -> str:
    """A spreadsheet runs what starts like a formula, unless an apostrophe marks it as text."""
    text = escape(name)
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not re.fullmatch(r"-\d+", text)
    return f"'{text}" if is_formula else text


def _score(probabilities: Host, labels: Host | None) -> str:
    return f"{np.mean(probabilities.argmax(axis=1) == labels):.1%} on {len(probabilities)} samples"
