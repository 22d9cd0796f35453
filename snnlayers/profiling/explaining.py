"""Finding out why each layer takes its time.

Tracing memory slows Python down severalfold, so it is done after the block, on a copy of the model.
"""

import tracemalloc
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from thinc.api import Model

from ..analysis.recording import Energy, record_calls
from ..analysis.trials import keeping_random_state, plain_copy
from ..bridge.models.structure import program_of, stock_kind
from ..bridge.routes.passes import WATCHER
from ..bridge.routes.repeating import for_training_loop
from ..bridge.thinc_internals import forward_of, set_forward
from ..context import setting
from ..kernels.dispatch import BACKEND
from ..programs.ensembles import EnsembleProgram
from ..programs.images import ConvProgram
from ..timing.benchmark import wait_for
from ..timing.calls import as_batch
from ..timing.names import name_layers
from ..timing.stamps import calls_kernels
from .ledger import Ledger
from .tally import Pass, Tally


@dataclass
class Inputs:
    """The largest input that a layer got from outside, and how many it got in all."""

    layer: Model
    X: Any
    size: int
    is_train: bool
    is_compiled_step: bool
    backend: str
    n_calls: int = 0
    total_size: int = 0


@dataclass
class _Seen:
    """One layer's passes in one phase."""

    traced_bytes: int = 0
    compiled: Pass | None = None
    activity: float | None = None


def explain(ledger: Ledger, model: Model, all_inputs: list[Inputs]) -> None:
    """Fill in the tallies' findings."""
    names, layers = name_layers(model), {layer.id: layer for layer in model.walk()}

    def tally_of(layer: Model, phase: str) -> Tally | None:
        return ledger.tallies.get((names.get(layer.id, ""), phase))

    for layer in layers.values():
        tallies = [tally for phase in ("forward", "backward") if (tally := tally_of(layer, phase))]
        for own in tallies:
            if not layer.layers:
                own.findings["backend"] = _backend(layer, tallies[0])
            if own.largest_pass is not None:
                own.findings |= _flops(own.largest_pass)
    for inputs in all_inputs:
        try:
            seen, events = _run_again(layers.get(inputs.layer.id, inputs.layer), inputs)
        except Exception as error:  # a user's layer may raise anything, and the times still hold
            ledger.notes.append(f"Memory and activity are missing, as a copy raised {error!r}.")
            continue
        n_such_inputs = inputs.total_size / max(1, inputs.size)
        for (key, phase), found in seen.items():
            if key in layers and (tally := tally_of(layers[key], phase)):
                _add_findings(tally, found, events[key] * n_such_inputs * (phase == "forward"))
    for own in ledger.tallies.values():
        own.largest_pass = None  # it holds compiled code


def _backend(layer: Model, tally: Tally) -> str:
    uses_kernels, ran = tally.uses_kernels, tally.largest_pass
    if uses_kernels is None and ran is not None:
        uses_kernels = calls_kernels(ran.jitted.trace(*ran.args).jaxpr)
    if uses_kernels is None:
        return type(layer.ops).__name__ if stock_kind(layer) else "Python"
    has_a_choice = isinstance(program_of(layer), EnsembleProgram | ConvProgram)
    return "kernels" if uses_kernels else "core" if has_a_choice else "XLA"


def _flops(ran: Pass) -> dict[str, Any]:
    traced = ran.jitted.trace(*ran.args)
    if calls_kernels(traced.jaxpr):
        return {"note": "a kernel hides its FLOPs from XLA"}
    compiled = traced.lower().compile()
    note = "XLA counts one step of a loop" if " while(" in compiled.as_text() else ""
    return {"flops": (compiled.cost_analysis() or {}).get("flops", 0.0), "note": note}


def _add_findings(tally: Tally, seen: _Seen, n_events: float) -> None:
    """XLA says what it allocates itself. Python's tracer sees NumPy's and the kernels' arrays."""
    n_bytes = seen.traced_bytes
    if seen.compiled is not None:
        plan = seen.compiled.jitted.lower(*seen.compiled.args).compile().memory_analysis()
        n_bytes += plan.temp_size_in_bytes + plan.output_size_in_bytes
        tally.findings = _flops(seen.compiled) | tally.findings
    tally.findings["memory_bytes"] = max(n_bytes, tally.findings.get("memory_bytes", 0))
    tally.findings["activity"] = seen.activity
    if n_events and tally.own > 0:
        earlier = tally.findings.get("events_per_second", 0)
        tally.findings["events_per_second"] = earlier + n_events / tally.own


def _run_again(layer: Model, inputs: Inputs) -> tuple[dict[tuple[int, str], _Seen], Counter[int]]:
    """What its layers' passes show, and their synaptic events, by the originals' `id`s."""
    twin, originals = plain_copy(layer)
    watch, events = _Watch(), Counter[int]()
    with keeping_random_state(), setting(BACKEND, inputs.backend):
        if any(program_of(node) or stock_kind(node) for node in twin.walk() if node.param_names):
            for node, call in record_calls(twin, inputs.X, Energy(), 1.0)[1]:
                events[originals[node.id].id] += call.synaptic_operations + call.multiply_adds
        for node in twin.walk():
            if not node.layers:
                set_forward(node, _Watched(forward_of(node), watch, originals[node.id].id))
        twin = for_training_loop(twin) if inputs.is_compiled_step else twin

        def take_a_step() -> None:
            Y, backprop = twin(inputs.X, inputs.is_train)
            if inputs.is_train:
                backprop(Y)

        take_a_step()  # this one compiles
        watch.seen.clear()
        with _tracing_memory():
            take_a_step()
    return watch.seen, events


@contextmanager
def _tracing_memory() -> Iterator[None]:
    was_tracing = tracemalloc.is_tracing()
    tracemalloc.start()
    try:
        yield
    finally:
        if not was_tracing:
            tracemalloc.stop()


@dataclass
class _Watch:
    seen: dict[tuple[int, str], _Seen] = field(default_factory=dict)

    def run(self, key: tuple[int, str], function: Callable, *args: Any, **kwargs: Any) -> Any:
        seen = self.seen.setdefault(key, _Seen())

        def note_pass(jitted: Any, args: tuple) -> None:
            seen.compiled = Pass.of(jitted, args)

        with setting(WATCHER, note_pass):
            tracemalloc.reset_peak()
            before = tracemalloc.get_traced_memory()[0]
            result = wait_for(function(*args, **kwargs))
            seen.traced_bytes = max(seen.traced_bytes, tracemalloc.get_traced_memory()[1] - before)
        return result


@dataclass(frozen=True)
class _Watched:
    forward: Callable
    watch: _Watch
    key: int

    def __call__(self, model: Model, X: Any, is_train: bool) -> tuple[Any, Callable]:
        run, key = self.watch.run, self.key
        Y, backprop = run((key, "forward"), self.forward, model, X, is_train=is_train)
        if (batch := as_batch(X)) is not None and (rows := batch.valid_rows(batch.data)).size:
            self.watch.seen[key, "forward"].activity = np.count_nonzero(rows) / rows.size
        return Y, lambda dY: run((key, "backward"), backprop, dY)
