"""What a model's neurons and synapses do on some input."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from thinc.api import Model

from .. import checks
from ..arrays import Host
from ..bridge.batches.sequences import Batch, unpack
from ..bridge.models.structure import DENSE, check_layer, program_of, stock_kind
from ..bridge.models.time_axis import guarded, watched
from ..bridge.routes.side_channel import LayerCall, Observer
from ..bridge.updates import framework_shims
from ..bridge.values import get_value, real_step
from ..core.quantities import Duration
from ..core.synapses.dense import count_receivers
from ..display.blocks import Block, Column, Table
from ..display.printable import Printable
from ..programs.ensembles import EnsembleProgram, NeuronProgram
from ..programs.images import ConvProgram
from ..timing.names import name_layers

SATURATED = 0.8

_COUNTS = "synaptic_operations", "multiply_adds", "dropped", "energy_joules"
_COLUMNS = (
    Column("layer", is_left=True),
    Column("rate, Hz"),
    Column("silent"),
    Column("saturated", spare=1),
    *map(Column, ("synaptic ops", "multiply-adds", "dropped", "µJ")),
)


@dataclass(frozen=True)
class Energy:
    """The cost of each operation in pJ.

    The defaults are Horowitz's (ISSCC 2014) for 32-bit floats at 45 nm: an addition for a spike at
    a synapse, and a multiply-add for a real-valued input or a neuron's step. Memory is not counted.
    """

    synaptic_operation: float = 0.9
    multiply_add: float = 4.6
    neuron_update: float = 4.6

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            checks.non_negative(name, value)


@dataclass(frozen=True, repr=False)
class LayerRecord:
    """One call of one layer. Counts and energy are for the whole batch.

    `spikes` and `voltages` (after any reset) are (batch, time, neurons), or a list of samples where
    lengths differ. `rates` is each neuron's, in Hz. `silent` and `saturated` are the shares of
    neurons that never fire, and that reach 80% of their highest possible rate. What a layer lacks
    is None.
    """

    name: str
    spikes: Any
    voltages: Any
    rates: Host | None
    silent: float | None
    saturated: float | None
    synaptic_operations: int
    multiply_adds: int
    neuron_updates: int
    dropped: int
    energy_joules: float


class Recording(Printable, dict[str, LayerRecord]):
    """The records by layer name, in the order of the calls.

    `dt` is the ms that a step was taken to last: the data's bin width if the model knows it.
    Thinc's dense layers are counted too. `uncounted` names any other layers that have weights.
    """

    output: Any
    dt: float
    uncounted: list[str]

    @property
    def synaptic_operations(self) -> int:
        return sum(layer.synaptic_operations for layer in self.values())

    @property
    def energy_joules(self) -> float:
        return sum(layer.energy_joules for layer in self.values())

    def _blocks(self) -> list[Block]:
        rows = list(map(_row, self.values()))
        total = [sum(getattr(layer, name) for layer in self.values()) for name in _COUNTS]
        rows.append(["total", "", "", "", *_counted(*total)])
        note = f"A step is taken to last {self.dt:g} ms."
        note += f" Not counted: {', '.join(self.uncounted)}." * bool(self.uncounted)
        return [Table(_COLUMNS, rows, has_total=True), note]


def record(model: Model, X: Any, *, energy: Energy | None = None) -> Recording:
    """Predict `X`, and keep each layer's spikes, voltages, rates, operations and energy."""
    names, recording = name_layers(check_layer("model", model)), Recording()
    recording.dt = real_step(model)
    recording.output, calls = record_calls(model, X, energy or Energy(), recording.dt)
    for layer, found in calls:
        name = names[layer.id]
        while name in recording:  # a shared layer is called again
            name += "'"
        recording[name] = replace(found, name=name)
    others = [node for node in model.walk() if not _is_counted(node)]
    recording.uncounted = [
        names[node.id] for node in others if node.param_names or framework_shims(node)
    ]
    return recording


def record_calls(
    model: Model, X: Any, energy: Energy, dt: float
) -> tuple[Any, list[tuple[Model, LayerRecord]]]:
    """The output, and each call of a layer that has neurons or synapses."""
    observer = Observer(record=True)

    def note(layer: Model, X: Any) -> None:
        observer.calls.append(LayerCall(layer, unpack(np.array(X)), np.empty(0), None))

    with observer.opened():
        output = guarded(watched(model, DENSE, note)).predict(X)
    counted = [call for call in observer.calls if _is_counted(call.layer)]
    return output, [(call.layer, _describe(call, energy, dt)) for call in counted]


def _is_counted(layer: Model) -> bool:
    program = program_of(layer)
    return isinstance(program, EnsembleProgram | ConvProgram) or stock_kind(layer) in DENSE


def count_dropped(model: Model, X: Any) -> int:
    """How many spikes the model's queues drop while it predicts `X`, counted at each synapse."""
    observer = Observer(record=True)
    with observer.opened():
        guarded(check_layer("model", model)).predict(X)
    return sum(map(_dropped, observer.calls))


def spikes_per_step(batch: Batch, spikes: Host) -> Host:
    """Each neuron's mean over the valid steps."""
    rows = batch.valid_rows(spikes)
    return rows.sum(axis=0) / max(1, len(rows))


def are_saturated(layer: Model, rates: Host) -> Host:
    pause = 0.0
    if isinstance(program_of(layer).quantities.get("refractory"), Duration):
        pause = get_value(layer, "refractory") / program_of(layer).dt
    return rates * (1 + pause) >= SATURATED


def _describe(call: LayerCall, energy: Energy, dt: float) -> LayerRecord:
    layer, batch = call.layer, call.batch
    program = program_of(layer)
    n_steps = batch.data.shape[1] if batch.data.ndim > 2 else None
    outputs: Any = None
    voltages: Any = None
    if call.record is not None and call.record.voltage is not None:
        outputs, voltages = (np.array(trace)[:, :n_steps] for trace in call.record[:2])

    additions = multiply_adds = updates = 0
    for signal, fan_out in _pathways(call, outputs):
        rows = batch.valid_rows(signal)
        if rows.dtype.kind in "bu" or ((rows >= 0) & (np.floor(rows) == rows)).all():
            additions += int(rows.sum(axis=0, dtype=np.float64) @ fan_out)
        else:
            multiply_adds += int(np.count_nonzero(rows, axis=0) @ fan_out)
    if voltages is not None:
        updates = batch.valid_rows(voltages).size
    counts = additions, multiply_adds, updates
    joules = 1e-12 * float(np.dot(counts, list(vars(energy).values())))

    def unpadded(trace: Host) -> Any:
        return (
            trace
            if batch.lengths is None
            else [x[:n] for x, n in zip(trace, batch.lengths, strict=True)]
        )

    firing: tuple = None, None, None
    fires = getattr(program, "fires", False)
    if fires:
        rates = spikes_per_step(batch, outputs)
        shares = float(np.mean(rates == 0)), float(are_saturated(layer, rates).mean())
        firing = 1000 * rates / dt, *shares
    spikes = unpadded(outputs) if fires else None
    voltages = None if voltages is None else unpadded(voltages)
    return LayerRecord(layer.name, spikes, voltages, *firing, *counts, _dropped(call), joules)  # type: ignore[call-arg]


def _pathways(call: LayerCall, outputs: Any) -> Iterator[tuple[Host, Host]]:
    """Each signal that goes through synapses, and how many of them each of its values reaches."""
    layer, x = call.layer, call.batch.data
    if (program := program_of(layer)) is None:
        weight: Any = layer.get_param("W")
        yield x, count_receivers(weight.reshape(-1, weight.shape[-1]))
    if program is None or isinstance(program, NeuronProgram):
        return
    pathways = (program.synapses, x, ""), (getattr(program, "feedback", None), outputs, "_rec")
    for synapses, signal, suffix in pathways:
        if synapses is not None:
            names = [name + suffix for name in synapses.values()._fields]
            values = {name: get_value(layer, name) for name in names}
            shape = signal.shape[2:] or signal.shape[1:]
            yield (
                signal,
                synapses.fan_out(synapses.bind(values, suffix), shape, layer.get_dim("nO")),
            )


def _dropped(call: LayerCall) -> int:
    dropped = call.record and call.record.dropped
    return 0 if dropped is None else int(np.asarray(dropped).sum())


def _row(layer: LayerRecord) -> list[str]:
    firing = "", "", ""
    if layer.rates is not None:
        firing = f"{layer.rates.mean():.1f}", f"{layer.silent:.0%}", f"{layer.saturated:.0%}"
    return [layer.name, *firing, *_counted(*(getattr(layer, name) for name in _COUNTS))]


def _counted(additions: int, multiply_adds: int, dropped: int, joules: float) -> list[str]:
    energy = np.format_float_positional(1e6 * joules, 3, fractional=False, trim="-")
    return [f"{additions:,}", f"{multiply_adds:,}", f"{dropped:,}" * bool(dropped), energy]
