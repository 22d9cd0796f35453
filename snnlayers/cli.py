"""The `snnlayers` command."""

import argparse
import csv
import json
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from thinc.api import fix_random_seed

from . import checks
from .arrays import Host
from .data.clock import MS_PER_UNIT
from .display.text import escape
from .io.saving import load, reserved, save
from .profiling.comparing import Slowdown, compare
from .profiling.report import Report
from .recipes import classifier, delay_bench
from .recipes.demo import run_demo
from .recipes.profiling import profile_steps, read_samples
from .recipes.published import Recipe, read_recipe, recipe_names, recipe_text
from .timing.log import log_timings

_FILES = "events laid out like SHD (.h5, .h5.gz), or binned arrays (.npz)"
_OPTIONS = {"time_unit": "--time-unit", "start=": "--start", "bin_width": "--bin-width"}


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    try:
        args.run(args)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        return 0
    except (ValueError, TypeError, OSError, FloatingPointError, MemoryError, Slowdown) as error:
        print(f"snnlayers: error: {escape(_in_options(str(error)))}", file=sys.stderr)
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

    train = command("train", "Train a delayed spiking network on a file, and save it.")
    option = train.add_argument
    option("file", type=Path, help=f"the training data: {_FILES}")
    option("--test", type=Path, metavar="FILE", help="data to score the finished model on")
    option("--out", type=Path, metavar="FOLDER", help="where to save (default: NAME.model, here)")
    option("--overwrite", action="store_true", help="replace a model that is already there")
    option("--recipe", metavar="NAME", help="one that `snnlayers recipe` lists, or a config file")
    option("--epochs", type=int, help="default: 20, or the recipe's")
    option("--hidden", type=int, nargs="+", metavar="N", help="default: 128 128")
    option("--max-delay", type=float, metavar="BINS", help="default: 24")
    option("--bin-width", type=float, metavar="MS", help="default: 10, or that of an .npz file")
    option(
        "--pool", type=int, metavar="N", help="add up so many channels; default: 1, or the recipe's"
    )
    option("--channels", type=int, metavar="N", help="default: as many as the files use")
    option(
        "--valid",
        type=_share_or_file,
        default=0.1,
        metavar="SHARE",
        help="or a file; it picks the epoch; default: 0.1",
    )
    option("--seed", type=int, default=0)
    _add_time_options(train, "s", "0")
    train.set_defaults(run=_train)

    recipe = command("recipe", "List the published recipes, or print one to change it.")
    recipe.add_argument("name", nargs="?", choices=recipe_names(), metavar="NAME")
    recipe.set_defaults(run=_recipe)

    predict = command("predict", "Classify each sample of a file, as CSV on stdout.")
    predict.add_argument("model", type=Path, help="a folder written by `snnlayers train`")
    predict.add_argument("file", type=Path, help=f"the data: {_FILES}")
    _add_time_options(predict, "as in training", "as in training")
    predict.set_defaults(run=_predict)

    profile = command("profile", "Time each layer of a saved model on a file, and say why.")
    option = profile.add_argument
    option("model", type=Path, help="a folder written by `snnlayers train` or `save`")
    option("file", type=Path, help=f"the data: {_FILES}; or the model's input as it is (.npy)")
    option("--predict", action="store_true", help="time predictions, as for a file without labels")
    option("--batch-size", type=int, default=64, metavar="N", help="default: 64")
    option("--steps", type=int, default=200, metavar="N", help="default: 200")
    option("--save", type=Path, metavar="FILE", help="write the report as JSON")
    option("--against", type=Path, metavar="FILE", help="a saved report; fail if a layer is slower")
    option("--tolerance", type=float, default=0.1, metavar="SHARE", help="for that; default: 0.1")
    option("--drift", type=float, default=0.6, metavar="SHARE", help="as in compare; default: 0.6")
    _add_time_options(profile, "as in training", "as in training")
    profile.set_defaults(run=_profile)

    bench = command("bench", "Time the delay network and its gradients under each queue policy.")
    option = bench.add_argument
    option("--n", type=int, default=100, help="neurons; default: 100")
    option("--steps", type=int, default=10_000, help="steps of 0.025 ms; default: 10000")
    option("--queues", nargs="+", metavar="Q", help="default: none lossless newest oldest 4")
    option("--json", action="store_true", help="print JSON and not a table")
    option("--plot", type=Path, metavar="FILE", help="draw the network's activity")
    bench.set_defaults(run=_bench)
    return parser


def _add_time_options(command: argparse.ArgumentParser, unit: str, start: str) -> None:
    def ms_or_first(text: str) -> float | str:
        return text if text == "first" else float(text)

    command.add_argument("--time-unit", choices=MS_PER_UNIT, help=f"of events; default: {unit}")
    where = f"the time of the first bin, or 'first' for each sample's first event; default: {start}"
    command.add_argument("--start", type=ms_or_first, metavar="MS", help=where)


def _share_or_file(text: str) -> float | Path:
    try:
        return float(text)
    except ValueError:
        return Path(text)


def _times(args: argparse.Namespace) -> dict[str, Any]:
    given = {"time_unit": args.time_unit, "start": args.start}
    return {name: value for name, value in given.items() if value is not None}


def _in_options(message: str) -> str:
    """Add the option for each argument that a message names."""
    options = [option for name, option in _OPTIONS.items() if name in message]
    return f"{message} (here: {', '.join(options)})" if options else message


def _train(args: argparse.Namespace) -> None:
    # Whatever can be refused is refused before the training time is spent.
    out = args.out or Path(Path(args.file.name.removesuffix(".gz")).stem + ".model")
    with reserved(out, overwrite=args.overwrite):
        _train_into(out, args)


def _recipe(args: argparse.Namespace) -> None:
    print("\n".join(recipe_names()) if args.name is None else recipe_text(args.name).rstrip())


def _recipe_for(args: argparse.Namespace) -> Recipe:
    sizes = {
        name: vars(args)[name] for name in ("hidden", "max_delay") if vars(args)[name] is not None
    }
    if args.recipe is None:
        training = {"epochs": 20, "schedule": "one_cycle"}
        return Recipe(classifier.default_model(**sizes), {}, training)
    if sizes:
        raise ValueError("a recipe has its own layers, so leave out --hidden and --max-delay")
    return read_recipe(args.recipe)


def _train_into(out: Path, args: argparse.Namespace) -> None:
    fix_random_seed(args.seed)
    model, binning, training = _recipe_for(args)
    training |= {} if args.epochs is None else {"epochs": args.epochs}
    pool = checks.count("pool", binning.get("pool", 1) if args.pool is None else args.pool)
    width = args.bin_width
    if width is None and not classifier.is_binned(args.file):
        width = binning.get("bin_width")
    times, n_channels = _times(args), args.channels and -(-args.channels // pool)
    others = [args.test, args.valid if isinstance(args.valid, Path) else None]
    data, test, valid = classifier.read_together(args.file, others, width, n_channels, pool, times)

    classifier.train_classifier(model, data, valid or args.valid, **training)
    save(model, out, inputs=model.attrs["inputs"] | times | ({"pool": pool} if pool > 1 else {}))
    print(f"Saved the model in {out}")
    if test is not None:
        print(f"Test accuracy: {_score(classifier.classify(model, test), test.labels)}")


def _predict(args: argparse.Namespace) -> None:
    model = load(args.model)
    data = classifier.read_like(model.attrs["inputs"], args.file, **_times(args))
    with log_timings(enabled=False):
        probabilities = classifier.classify(model, data)
    names = [_as_cell(name) for name in model.attrs["inputs"]["class_names"]]
    table = csv.writer(sys.stdout, lineterminator="\n")
    table.writerow(["sample", "label", "class", "probability"])
    for sample, row in enumerate(probabilities):
        table.writerow([sample, row.argmax(), names[row.argmax()], f"{row.max():.4f}"])
    if data.labels is not None and len(data.labels):
        print(f"Accuracy: {_score(probabilities, data.labels)}", file=sys.stderr)


def _profile(args: argparse.Namespace) -> None:
    baseline = None if args.against is None else Report.load(args.against)
    checks.non_negative("--tolerance", args.tolerance)
    checks.non_negative("--drift", args.drift)
    if args.save is not None and args.save.exists():
        Report.load(args.save)  # only an earlier report is replaced
        if baseline is not None and args.save.samefile(args.against):
            raise ValueError("--save would replace the report that --against compares with")
    elif args.save is not None and not args.save.parent.is_dir():
        raise ValueError(f"there is no folder {args.save.parent} to save the report in")
    model = load(args.model)
    X, labels = read_samples(model, args.file, **_times(args))
    report = profile_steps(model, X, None if args.predict else labels, args.batch_size, args.steps)
    print(report)
    if args.save is not None:
        report.save(args.save)
    if baseline is not None:
        changes = compare(baseline, report, tolerance=args.tolerance, drift=args.drift)
        print(f"\nAgainst {escape(str(args.against))}\n{changes}", flush=True)
        changes.check()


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
