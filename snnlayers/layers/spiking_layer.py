from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from thinc.api import Model, registry

from .. import checks
from ..arrays import Host
from ..bridge.adapter import forward, own_layer
from ..bridge.batches.sequences import Batch
from ..bridge.memory import check_size
from ..bridge.models.freezing import frozen_names
from ..bridge.models.structure import check_layer, program_of
from ..bridge.thinc_internals import forward_of
from ..bridge.values import get_value, set_value, start_value
from ..core.quantities import Offset, Weight
from ..core.synapses.base import Synapses
from ..core.types import Values
from ..programs.ensembles import NeuronProgram
from ..programs.spiking import NEEDS_FEEDBACK, SpikingProgram
from .initializing.calibration import calibrate
from .initializing.standardizing import asks_for_scaling
from .initializing.synapses import (
    Initializer,
    checked_initializer,
    drawn_by,
    init_synapses,
    read_sample,
)
from .neurons.building import init_settings
from .neurons.lif import LIF

_DEFAULT_WIDTH = 128
_SPIKES_PER_MS = 0.06
_HELD_SPIKES_PER_MS = 0.15  # a rate over few steps needs more spikes to carry a value
_FEEDBACK_SHARE = 0.25  # of the input's current, at first


@registry.layers("snnlayers.SpikingLayer.v1")
def SpikingLayer(
    nO: int | None = None,
    nI: int | None = None,
    *,
    neuron: Model | None = None,
    synapses: Synapses | None = None,
    feedback: Synapses | None = None,
    n_steps: int | None = None,
    max_delay: float = 0.0,
    recurrent: bool = False,
    recurrent_delay: Sequence[float] | None = None,
    per: str = "synapse",
    learn_delays: bool = True,
    queue: str | int = "lossless",
    mask: Any = None,
    recurrent_mask: Any = None,
    self_connections: bool = True,
    dropout: float | None = None,
    recurrent_dropout: float = 0.0,
    bias: bool = True,
    init_W: Initializer = None,
    init_W_rec: Initializer = None,
    standardize: bool | None = None,
    normalize: bool = False,
    checkpoint: bool = False,
    dt: float | None = None,
) -> Model:
    """Synapses, then neurons, run as one.

    A sequence (batch, time, nI) gives spike trains (batch, time, nO). A batch (batch, nI) is held
    for `n_steps` steps and gives firing rates (batch, nO), so it can stand where a `Relu` can.

    Args:
        nO: The number of neurons, 128 if left out.
        neuron: A neuron layer to copy the equations and settings of, `LIF()` if left out.
        synapses, feedback: A `core.Synapses` of your own, for the input or from the neurons to
            themselves, in place of the weights and delays below.
        n_steps: How long a 2-D batch is held, 25 steps if left out.
        max_delay: Above 0, every synapse learns a delay of up to this many ms.
        recurrent: Add `W_rec` (nO, nO), through which spikes come back one step later.
        recurrent_delay: `(low, high)` in ms. Adds `W_rec`, and a learned latency `delay_rec` in
            that range, which is at least `dt`.
        per, learn_delays, queue: As in `DelayedSynapse`, for the input's delays and the feedback's.
        mask, recurrent_mask: Arrays shaped like `W` and `W_rec` that are 0 where there is no
            synapse. `set_value` knows them as "mask" and "mask_rec".
        self_connections: False removes each neuron's feedback to itself.
        dropout: The share of neurons whose output is dropped in training, drawn once per sample.
        recurrent_dropout: The share of the feedback's synapses that is dropped, once per batch.
        bias, init_W, standardize: As in `DelayedSynapse`.
        init_W_rec: The same for `W_rec`, such as `orthogonal_init`.
        normalize: Batch normalisation of the synaptic input.
        checkpoint: Keep about `sqrt(steps)` states for backprop, and compute the rest again.
        dt: The step in ms. If left out it is the neuron's, or else 1.
    """
    neuron = LIF() if neuron is None else _checked_neuron(neuron)
    program = SpikingProgram(
        neuron=program_of(neuron).neuron,
        n_steps=checks.optional_count("n_steps", n_steps),
        max_delay=max_delay,
        recurrent=bool(recurrent) or recurrent_delay is not None or feedback is not None,
        recurrent_delay=None if recurrent_delay is None else _checked_range(recurrent_delay),
        per=per,
        learn_delays=bool(learn_delays),
        queue=queue,
        masked=mask is not None,
        masked_feedback=recurrent_mask is not None or not self_connections,
        bias=bool(bias),
        standardize=bool(standardize),
        recurrent_dropout=checks.fraction("recurrent_dropout", recurrent_dropout),
        checkpoint=bool(checkpoint),
        normalize=bool(normalize),
        own_synapses=_checked_synapses(
            "synapses", synapses, max_delay=max_delay, mask=mask is not None, init_W=init_W
        ),
        own_feedback=_checked_synapses(
            "feedback",
            feedback,
            recurrent_delay=recurrent_delay is not None,
            recurrent_mask=recurrent_mask is not None,
            self_connections=not self_connections,
            recurrent_dropout=recurrent_dropout,
            init_W_rec=init_W_rec,
        ),
        dt=_agreed_step(neuron, dt),
    )
    settings: Values = {name: _setting_of(neuron, name) for name in program.neuron.settings}
    kinds = program.quantities.items()
    settings |= {
        name: kind.start
        for name, kind in kinds
        if isinstance(kind, Offset) and kind.start is not None
    }
    widths = [len(given) for given in (mask, recurrent_mask) if np.ndim(given) == 2]
    dims = {"nO": next(iter(widths), _DEFAULT_WIDTH) if nO is None else nO, "nI": nI}
    if init_W_rec is not None and not program.recurrent:
        raise ValueError(f"init_W_rec {NEEDS_FEEDBACK}")
    initializers = {
        "W": checked_initializer("init_W", init_W),
        "W_rec": checked_initializer("init_W_rec", init_W_rec),
    }
    start = partial(init, initializers)
    model = own_layer("SpikingLayer", program, init=start, dims=dims, fixed=settings)
    model.attrs.update(asks_for_scaling(standardize))
    for name, value in neuron.attrs.get("given", {}).items():
        set_value(model, name, value)
    if mask is not None:
        set_value(model, "mask", mask)
    if program.recurrent and program.masked_feedback:
        set_value(model, "mask_rec", 1 if recurrent_mask is None else recurrent_mask)
        if not self_connections:
            np.fill_diagonal(model.attrs["fixed"]["mask_rec"], 0)
    elif recurrent_mask is not None:
        raise ValueError(f"recurrent_mask {NEEDS_FEEDBACK}")
    if dropout is not None:
        model.attrs["dropout_rate"] = checks.fraction("dropout", dropout)
    if frozen_names(neuron):
        model.attrs["frozen"] = list(frozen_names(neuron))
    if penalty := neuron.attrs.get("rate_penalty"):
        model.attrs["rate_penalty"] = penalty
    return model


def _setting_of(neuron: Model, name: str) -> Host:
    """A fixed one is not yet rounded to the neuron's own steps."""
    is_learned = program_of(neuron).quantities[name].learned
    return get_value(neuron, name) if is_learned else neuron.attrs["fixed"][name]


def _checked_synapses(name: str, synapses: Any, **replaced: Any) -> Synapses | None:
    if synapses is None:
        return None
    if not isinstance(synapses, Synapses):
        raise TypeError(f"{name} must be an instance of a core.Synapses; got {synapses!r}")
    for option in filter(replaced.get, replaced):
        raise ValueError(f"{option} is for the built-in synapses, so leave it out with {name}=")
    synapses.check_definition()
    return synapses


def _agreed_step(neuron: Model, dt: float | None) -> float:
    own = program_of(neuron).dt
    if dt is not None and dt != own and (own != 1 or neuron.attrs["has_own_dt"]):
        raise ValueError(f"dt={dt!r} disagrees with the neuron's dt={own:g}; give only one of them")
    return own if dt is None else dt


def _checked_range(given: Any) -> tuple[float, float]:
    if np.shape(given) == (2,):
        low, high = (checks.positive("recurrent_delay", end) for end in given)
        if low <= high:
            return low, high
    raise ValueError(f"recurrent_delay must be (low, high) in ms, with low <= high; got {given!r}")


def _checked_neuron(neuron: Any) -> Model:
    if callable(neuron):
        check_layer("neuron", neuron)
    if not isinstance(getattr(neuron, "attrs", {}).get("program"), NeuronProgram):
        found = getattr(neuron, "name", neuron)
        raise ValueError(f"neuron must be a neuron layer, such as LIF(); got {found!r}")
    if forward_of(neuron) is not forward:
        raise ValueError(
            "neuron must not be timed or wrapped, since it runs as part of the SpikingLayer; "
            'time that instead: SpikingLayer(...) @ "name"'
        )
    return neuron


def init(initializers: dict[str, Initializer], model: Model, X: Any = None, Y: Any = None) -> None:
    sample = read_sample(model, X, assumed_rank=3 if program_of(model).n_steps is None else 2)
    with drawn_by(model, initializers):
        _start_values(model, X, sample)


def _start_values(model: Model, X: Any, sample: Batch) -> None:
    program: SpikingProgram = program_of(model)
    check_size(model)
    init_settings(model)
    fires, drive = program.fires, 0.5
    if "threshold" in program.neuron.settings:
        drive *= abs(float(get_value(model, "threshold").mean())) or 1
    rate = (_SPIKES_PER_MS if sample.data.ndim == 3 else _HELD_SPIKES_PER_MS) * min(program.dt, 1)
    currents = init_synapses(model, X, sample, drive)

    scaled = _weight_names(program.synapses)
    if program.normalize:
        scaled = ["norm_gain"]
        start_value(model, "norm_gain", drive)
        start_value(model, "norm_shift", 0)
        varies = currents.std(axis=0) > 1e-3 * drive  # a sample of one held row does not
        start_value(model, "running_mean", np.where(varies, currents.mean(axis=0), 0))
        start_value(model, "running_variance", np.where(varies, currents.var(axis=0), drive**2))
    if program.feedback is not None:
        width = model.get_dim("nO")
        spread = (
            _FEEDBACK_SHARE * drive / np.sqrt(max(width * _SPIKES_PER_MS, 1) * min(program.dt, 1))
        )
        dense = np.random.normal(0, spread if fires else 0, (width, width))
        for name, value in program.feedback.start_weights(dense).items():
            start_value(model, f"{name}_rec", value)
        scaled += [f"{name}_rec" for name in _weight_names(program.feedback)]
    if fires and scaled:
        calibrate(model, sample, scaled, rate)


def _weight_names(synapses: Synapses) -> list[str]:
    return [name for name, kind in synapses.values()._asdict().items() if isinstance(kind, Weight)]
