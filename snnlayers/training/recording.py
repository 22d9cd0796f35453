"""What a model's neurons and synapses do on some input."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from thinc.api import Model
from wasabi import table

from .. import checks
from ..bridge.host import Host
from ..bridge.keeping import Keeper, Visit
from ..bridge.sequences import Batch, unpack
from ..bridge.structure import DENSE, check_layer, stock_kind
from ..bridge.time_axis import guarded, watched
from ..bridge.values import get_value, real_step
from ..core import circuit
from ..kernels import use_backend
from ..layers.conv2d import ConvProgram
from ..layers.neuron_parts import CircuitProgram
from ..timing.display import escape
from ..timing.names import name_layers

SATURATED = 0.8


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


class Recording(dict[str, LayerRecord]):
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

    def __repr__(self) -> str:
        header = "layer", "rate, Hz", "silent", "saturated", "synaptic ops", "multiply-adds", "µJ"
        text = table(list(map(_row, self.values())), header, divider=True, max_col=60)
        text += f"A step is taken to last {self.dt:g} ms."
        return text + (f" Not counted: {escape(', '.join(self.uncounted))}." * bool(self.uncounted))


def record(model: Model, X: Any, *, energy: Energy | None = None) -> Recording:
    """Predict `X`, and keep each layer's spikes, voltages, rates, operations and energy."""
    keeper, names = Keeper("traces"), name_layers(check_layer("model", model))
    recording = Recording()
    recording.dt = real_step(model)

    def note(layer: Model, X: Any) -> None:
        keeper.visits.append(Visit(layer, unpack(np.array(X)), np.empty(0), {}))

    with keeper.in_force():
        recording.output = guarded(watched(model, DENSE, note)).predict(X)
    counted = [visit for visit in keeper.visits if _is_counted(visit.layer)]
    for visit in counted:
        name = names[visit.layer.id]
        while name in recording:  # a shared layer is called again
            name += "'"
        recording[name] = _describe(name, visit, energy or Energy(), recording.dt)
    others = [node for node in model.walk() if not _is_counted(node)]
    recording.uncounted = [names[node.id] for node in others if node.param_names or node.shims]
    return recording


def _is_counted(layer: Model) -> bool:
    program = layer.attrs.get("program")
    return isinstance(program, CircuitProgram | ConvProgram) or stock_kind(layer) in DENSE


def count_dropped(model: Model, X: Any) -> int:
    """How many spikes the model's queues drop while it predicts `X`, counted at each synapse."""
    keeper = Keeper("state")
    with keeper.in_force():
        guarded(check_layer("model", model)).predict(X)
    return sum(map(_dropped, keeper.visits))


def spikes_per_step(batch: Batch, spikes: Host) -> Host:
    """Each neuron's mean over the valid steps."""
    rows = batch.valid_rows(spikes)
    return rows.sum(axis=0) / max(1, len(rows))


def are_saturated(layer: Model, rates: Host) -> Host:
    pause = 0.0
    if "refractory" in layer.attrs["program"].quantities:
        pause = get_value(layer, "refractory") / layer.attrs["program"].dt
    return rates * (1 + pause) >= SATURATED


def _describe(name: str, visit: Visit, energy: Energy, dt: float) -> LayerRecord:
    layer, batch = visit.layer, visit.batch
    program = layer.attrs.get("program")
    n_steps = batch.data.shape[1] if batch.data.ndim > 2 else None
    traces = {k: np.array(v)[:, :n_steps] for k, v in visit.state.get("traces", {}).items()}

    additions = multiply_adds = updates = 0
    signals = {"W": batch.data} | ({"W_rec": traces["output"]} if traces else {})
    for weight in signals.keys() & layer.param_names:
        rows, fan_out = batch.valid_rows(signals[weight]), _fan_out(visit, weight)
        if rows.dtype.kind in "bu" or ((rows >= 0) & (np.floor(rows) == rows)).all():
            additions += int(rows.sum(axis=0, dtype=np.float64) @ fan_out)
        else:
            multiply_adds += int(np.count_nonzero(rows, axis=0) @ fan_out)
    if traces:
        updates = batch.valid_rows(traces["voltage"]).size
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
        rates = spikes_per_step(batch, traces["output"])
        shares = float(np.mean(rates == 0)), float(are_saturated(layer, rates).mean())
        firing = 1000 * rates / dt, *shares
    spikes = unpadded(traces["output"]) if fires else None
    voltages = unpadded(traces["voltage"]) if traces else None
    return LayerRecord(name, spikes, voltages, *firing, *counts, _dropped(visit), joules)  # type: ignore[call-arg]


def _fan_out(visit: Visit, name: str) -> Host:
    """The non-zero synapses that each input goes to."""
    if "program" not in visit.layer.attrs:
        weight: Any = visit.layer.get_param(name)
        return np.count_nonzero(weight.reshape(-1, weight.shape[-1]), axis=0)
    exists, program = get_value(visit.layer, name) != 0, visit.layer.attrs["program"]
    if not isinstance(program, ConvProgram):
        return exists.sum(axis=0)
    counting: Any = exists.astype(np.float32), np.zeros(len(exists), np.float32)
    reached = jax.grad(lambda frame: program.convolve(frame, *counting).sum())
    with use_backend("core"):
        return np.asarray(reached(np.zeros((1, *visit.batch.data.shape[2:]), np.float32))).ravel()


def _dropped(visit: Visit) -> int:
    return int(np.sum(np.asarray(circuit.count_dropped(visit.state))))


def _row(layer: LayerRecord) -> tuple[str, ...]:
    firing = "", "", ""
    if layer.rates is not None:
        firing = f"{layer.rates.mean():.1f}", f"{layer.silent:.0%}", f"{layer.saturated:.0%}"
    counts = f"{layer.synaptic_operations:,}", f"{layer.multiply_adds:,}"
    return escape(layer.name), *firing, *counts, f"{1e6 * layer.energy_joules:.3g}"
