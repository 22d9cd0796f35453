"""Timing the delay network, and drawing it."""

import platform
import statistics
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from time import perf_counter
from typing import Any

import jax
import numpy as np

from .. import checks
from ..core.synapses.lines import check_queue
from ..display.as_text import as_text
from ..display.blocks import Column, Table
from . import delay_network

QUEUES = ("none", "lossless", "newest", "oldest", "4")
_SECONDS_PER_CASE, _MOST_REPEATS = 1.0, 9


def run_bench(n: int, n_steps: int, queues: Sequence[str] = QUEUES) -> dict[str, Any]:
    """Figures for the spike count: "jacrev" by both matrices, and "jacfwd" by one factor on both.

    The queue "none" delivers nothing, and so shows what the neurons alone cost.
    """
    _check_size(n, n_steps)
    policies = [None if q == "none" else check_queue(int(q) if q.isdigit() else q) for q in queues]
    network, results = delay_network.make_network(n), []
    for name, queue in zip(queues, policies, strict=True):

        def count(weight: Any, delays: Any, queue: Any = queue) -> Any:
            options = {"n_steps": n_steps, "queue": queue, "gradient": "surrogate"}  # as in adseq
            return delay_network.simulate(weight, delays, **options)[1].sum()

        for mode, function in modes_of(count).items():
            results.append({"queue": name, "mode": mode} | measure(function, network, n_steps))
    if all("refused" in result for result in results):
        raise ValueError(results[0]["refused"])
    packages = {name: version(name) for name in ("snnlayers", "jax", "jaxlib", "numpy")}
    return {
        "n": n,
        "steps": n_steps,
        "device": jax.devices()[0].device_kind,
        "versions": packages | {"python": platform.python_version()},
        "results": results,
    }


def modes_of(count: Callable[[Any, Any], Any]) -> dict[str, Callable[[Any, Any], Any]]:
    def forward(weight: Any, delays: Any) -> Any:
        return jax.jacfwd(lambda by: count(weight * by, delays * by))(1.0)

    return {"simulation": count, "jacfwd": forward, "jacrev": jax.jacrev(count, (0, 1))}


def measure(function: Callable[..., Any], network: Any, n_steps: int) -> dict[str, Any]:
    """Memory is what XLA plans for, and so is known before anything runs."""
    start = perf_counter()
    compiled = jax.jit(function).lower(*network).compile()
    compile_seconds, plan = perf_counter() - start, compiled.memory_analysis()
    size = sum(getattr(plan, f"{part}_size_in_bytes") for part in ("argument", "temp", "output"))
    figures = {"compile_seconds": compile_seconds, "memory_mb": size / 1e6}
    try:
        limit = (jax.devices()[0].memory_stats() or {}).get("bytes_limit")
        checks.fits_in_memory("this case", size, limit=limit)
    except ValueError as refusal:
        return figures | {"refused": str(refusal)}

    times: list[float] = []
    while len(times) < _MOST_REPEATS and sum(times) < _SECONDS_PER_CASE:
        start = perf_counter()
        jax.block_until_ready(compiled(*network))
        times.append(perf_counter() - start)
    return figures | {"us_per_step": 1e6 * statistics.median(times) / n_steps}


def as_table(report: dict[str, Any]) -> str:
    rows = [
        (
            *(result["queue"], result["mode"]),
            result.get("refused") or f"{result['us_per_step']:.1f}",
            *(f"{result['compile_seconds']:.2f}", f"{result['memory_mb']:,.1f}"),
        )
        for result in report["results"]
    ]
    columns = [Column("queue", is_left=True), Column("mode", is_left=True)]
    columns += map(Column, ("µs per step", "compile, s", "memory, MB"))
    title = f"{report['n']} neurons for {report['steps']} steps on {report['device']}"
    return as_text([title, Table(columns, rows)])


def draw(n: int, n_steps: int, file: Path) -> None:
    """Save the raster, some voltages and the population rate, under the queue "newest"."""
    from matplotlib.figure import Figure

    from .. import plot

    _check_size(n, n_steps)
    network = delay_network.make_network(n)
    voltage, spikes = map(
        np.asarray, delay_network.simulate(*network, n_steps=n_steps, queue="newest")
    )
    figure, dt = Figure(figsize=(9, 7), layout="constrained"), delay_network.DT
    top, middle, bottom = figure.subplots(3, sharex=True)
    plot.raster(spikes, dt=dt, ax=top).set_title('The delay network, queue="newest"')
    plot.voltages(voltage, dt=dt, neurons=[0], threshold=1, ax=middle)
    plot.population_rate(spikes, dt=dt, ax=bottom)
    figure.savefig(file)


def _check_size(n: int, n_steps: int) -> None:
    n, n_steps = checks.count("--n", n), checks.count("--steps", n_steps)
    checks.fits_in_memory(f"{n} neurons for {n_steps} steps", 4 * n * (6 * n + 4 * n_steps))
