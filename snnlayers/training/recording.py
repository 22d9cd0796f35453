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
from ..bridge.sequences import Batch
from ..bridge.values import get_dt, get_value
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
    """The records by layer name, in the order of the calls. Thinc's own layers are not counted."""

    output: Any

    @property
    def synaptic_operations(self) -> int:
        return sum(layer.synaptic_operations for layer in self.values())

    @property
    def energy_joules(self) -> float:
        return sum(layer.energy_joules for layer in self.values())

    def __repr__(self) -> str:
        header = "layer", "rate, Hz", "silent", "saturated", "synaptic ops", "multiply-adds", "µJ"
        return table(list(map(_row, self.values())), header, divider=True, max_col=60)


def record(model: Model, X: Any, *, energy: Energy | None = None) -> Recording:
    """Predict `X`, and keep each layer's spikes, voltages, rates, operations and energy."""
    get_dt(model)
    keeper, names, recording = Keeper("traces"), name_layers(model), Recording()
    with keeper.in_force():
        recording.output = model.predict(X)
    for visit in keeper.visits:
        if isinstance(visit.layer.attrs["program"], CircuitProgram | ConvProgram):
            name = names[visit.layer.id]
            while name in recording:  # a shared layer is called again
                name += "'"
            recording[name] = _describe(name, visit, energy or Energy())
    return recording


def count_dropped(model: Model, X: Any) -> int:
    """How many spikes the model's queues drop while it predicts `X`, counted at each synapse."""
    keeper = Keeper("state")
    with keeper.in_force():
        model.predict(X)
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


def _describe(name: str, visit: Visit, energy: Energy) -> LayerRecord:
    layer, batch = visit.layer, visit.batch
    program, n_steps = layer.attrs["program"], batch.data.shape[1] if batch.data.ndim > 2 else None
    traces = {k: np.array(v)[:, :n_steps] for k, v in visit.state.get("traces", {}).items()}

    additions = multiply_adds = updates = 0
    signals = {"W": batch.data} | ({"W_rec": traces["output"]} if traces else {})
    for weight in signals.keys() & program.quantities.keys():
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
        firing = 1000 * rates / program.dt, *shares
    spikes = unpadded(traces["output"]) if fires else None
    voltages = unpadded(traces["voltage"]) if traces else None
    return LayerRecord(name, spikes, voltages, *firing, *counts, _dropped(visit), joules)  # type: ignore[call-arg]


def _fan_out(visit: Visit, name: str) -> Host:
    """The non-zero synapses that each input goes to."""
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
