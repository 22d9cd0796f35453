"""What the layers with synapses share: their quantities and how those start."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from thinc.api import Model

from .. import checks, core
from ..bridge.host import Host, as_numbers
from ..bridge.memory import check_size
from ..bridge.quantities import Bias, Delay, Mask, Quantity
from ..bridge.sequences import Batch, unpack
from ..bridge.temporal import read_input
from ..bridge.values import get_value, is_given, start_value
from ..core.limits import check_delay
from ..core.lines import Queue, check_queue
from .neuron_parts import CircuitProgram, NeuronKind
from .weighted import WeightedProgram

_MOST_SAMPLES = 64
_ASSUMED_ACTIVITY = 0.05
_BALANCE = 0.8
_LEAN = 1.0


@dataclass(frozen=True, kw_only=True)
class SynapseProgram(CircuitProgram, WeightedProgram):
    max_delay: float
    per: str = "synapse"
    learn_delays: bool = True
    masked: bool = False
    queue: Queue = "lossless"

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "max_delay", checks.non_negative("max_delay", self.max_delay))
        check_delay("max_delay", self.max_delay, self.dt)
        checks.one_of("per", self.per, ("synapse", "axon"))
        object.__setattr__(self, "queue", check_queue(self.queue))

    @property
    def has_delays(self) -> bool:
        return self.max_delay > 0

    @property
    def is_timed(self) -> bool:
        """Whether gradients are those of spike times."""
        return False

    @property
    def circuit(self) -> core.Circuit:
        return core.Circuit(None, self.max_delay, self.dt, queue=self.queue, timed=self.is_timed)

    def describe_quantities(self) -> dict[str, Quantity]:
        # A power of two, so that a bias reads back to the bit.
        per_step = 2.0 ** min(0, math.floor(math.log2(self.dt)))
        bias = Bias(("nO",), not self.is_timed, per_step)
        quantities = {"W": Quantity(("nO", "nI")), "b": bias}
        if self.has_delays:
            dims = ("nO", "nI") if self.per == "synapse" else ("nI",)
            quantities["delay"] = Delay(dims, self.learn_delays, 0.0, self.max_delay, self.dt)
        if self.masked:
            quantities["mask"] = Mask(("nO", "nI"))
        return quantities


@dataclass(frozen=True, kw_only=True)
class IntegratorProgram(SynapseProgram):
    """Synapses onto neurons of a kind that the subclass fixes."""

    neuron: ClassVar[NeuronKind]

    @property
    def circuit(self) -> core.Circuit:
        return replace(super().circuit, neuron=self.neuron.dynamics)

    def describe_quantities(self) -> dict[str, Quantity]:
        return super().describe_quantities() | self.neuron.quantities(self.dt)


def read_sample(model: Model, X: Any, assumed_rank: int = 3) -> Batch:
    """Set `nI`, and return input to scale weights by: some of `X` or, if blank, a stand-in."""
    if X is not None:
        batch = read_input(model, X)
        model.set_dim("nI", batch.data.shape[-1])
        assumed_rank = batch.data.ndim
        batch = batch.some(_MOST_SAMPLES)
        if not np.isfinite(batch.data).all():
            raise ValueError(f"{model.name}: the sample X must be finite; it holds NaN or infinity")
        if batch.data.any():
            return batch
    if not model.has_dim("nI"):
        raise ValueError(f"{model.name} needs nI, or a sample X to infer it from")
    width = model.get_dim("nI")
    if assumed_rank == 2:
        return unpack(np.random.random((_MOST_SAMPLES, width)).astype(np.float32))
    # Spikes from other neurons come in bursts, which drive a neuron harder than even ones do.
    step = min(model.attrs["program"].dt, 1)
    shape = max(1, round(16 * step)), 5, width
    bursts = np.random.gamma(1.5, 1 / 1.5, shape).repeat(min(round(20 / step), 1000), axis=1)
    return unpack(np.random.random(bursts.shape) < _ASSUMED_ACTIVITY * step * bursts)


def infer_outputs(model: Model, Y: Any) -> None:
    """Set `nO` from labels or targets, unless it is known."""
    if model.has_dim("nO"):
        return
    if Y is None:
        raise ValueError(f"{model.name} needs nO, or a sample Y to infer it from")
    is_flat = isinstance(Y, list | tuple) and np.ndim(Y[0]) == 0
    targets = as_numbers(Y, "Y") if is_flat else unpack(Y).data
    if targets.ndim > 1:
        model.set_dim("nO", targets.shape[-1])
    else:  # whole numbers are labels, and others are one value to predict
        are_labels = ((targets >= 0) & (targets % 1 == 0)).all()
        model.set_dim("nO", int(targets.max()) + 1 if are_labels else 1)


def init_synapses(model: Model, sample: Batch, drive: float) -> Host:
    """Draw delays, and weights that turn `sample` into currents with an RMS of `drive`.

    Returns those currents, delays aside, with a row for each step.
    """
    check_size(model)
    rows = sample.valid_rows(sample.data).astype(np.float32)
    rows = rows[rows.any(axis=1)][:: max(1, len(rows) // 4096)] if len(rows) > 8192 else rows
    shape = model.get_dim("nO"), model.get_dim("nI")
    mask = np.ones(shape)
    if model.attrs["program"].masked:
        start_value(model, "mask", model.attrs["fixed"]["mask"])
        mask = model.attrs["fixed"]["mask"]
    weight = np.random.standard_normal(shape) * mask
    # Spikes are never negative, so their mean would drive some neurons always and others never.
    means = mask * rows.mean(axis=0, dtype=np.float64)
    steady = (weight * means).sum(axis=1) / np.maximum((means**2).sum(axis=1), 1e-30)
    if model.attrs["program"].is_timed:  # there a silent neuron has no gradient, so all lean up
        weight += (_LEAN / np.sqrt(np.maximum((means**2).sum(axis=1), 1e-30)))[:, None] * means
    weight -= _BALANCE * steady[:, None] * means
    currents = rows @ weight.T
    gain = drive / (np.sqrt(np.mean(currents**2)) or 1.0)
    start_value(model, "W", weight * gain)
    start_value(model, "b", 0)
    for name, kind in model.attrs["program"].quantities.items():
        if isinstance(kind, Delay):
            sizes = [model.get_dim(dim) for dim in kind.dims]
            start_value(model, name, np.random.uniform(kind.low, kind.high, sizes))
    driven = rows @ get_value(model, "W").T if is_given(model, "W") else currents * gain
    return driven + get_value(model, "b")
