from collections.abc import Sequence
from typing import Any

import numpy as np
from thinc.api import Model, registry

from .. import checks
from ..bridge import temporal
from ..bridge.memory import check_size
from ..bridge.structure import check_layer
from ..bridge.values import frozen_names, get_value, set_value, start_value
from .calibration import calibrate
from .lif import LIF
from .neuron_parts import NeuronProgram, init_settings
from .spiking_program import SpikingProgram
from .synapse_parts import init_synapses, read_sample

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
        normalize: Batch normalisation of the synaptic input.
        checkpoint: Keep about `sqrt(steps)` states for backprop, and compute the rest again.
        dt: The step in ms. If left out it is the neuron's, or else 1.
    """
    neuron = LIF() if neuron is None else _checked_neuron(neuron)
    program = SpikingProgram(
        neuron=neuron.attrs["program"].neuron,
        n_steps=checks.optional_count("n_steps", n_steps),
        max_delay=max_delay,
        recurrent=bool(recurrent) or recurrent_delay is not None,
        delay_rec_range=None if recurrent_delay is None else _checked_range(recurrent_delay),
        per=per,
        learn_delays=bool(learn_delays),
        queue=queue,
        masked=mask is not None,
        masked_rec=recurrent_mask is not None or not self_connections,
        checkpoint=bool(checkpoint),
        normalize=bool(normalize),
        dt=_agreed_step(neuron, dt),
    )
    settings = {name: get_value(neuron, name) for name in program.neuron.settings}
    if "refractory" in settings:  # not yet snapped to the neuron's own steps
        settings["refractory"] = neuron.attrs["fixed"]["refractory"]
    widths = [len(given) for given in (mask, recurrent_mask) if np.ndim(given) == 2]
    dims = {"nO": next(iter(widths), _DEFAULT_WIDTH) if nO is None else nO, "nI": nI}
    model = temporal.temporal_layer("SpikingLayer", program, init=init, dims=dims, fixed=settings)
    if mask is not None:
        set_value(model, "mask", mask)
    if "mask_rec" in program.quantities:
        set_value(model, "mask_rec", 1 if recurrent_mask is None else recurrent_mask)
        if not self_connections:
            np.fill_diagonal(model.attrs["fixed"]["mask_rec"], 0)
    elif recurrent_mask is not None:
        raise ValueError("recurrent_mask needs feedback: give recurrent=True or a recurrent_delay")
    if dropout is not None:
        model.attrs["dropout_rate"] = checks.fraction("dropout", dropout)
    if frozen_names(neuron):
        model.attrs["frozen"] = list(frozen_names(neuron))
    if "rate_penalty" in neuron.attrs:
        model.attrs["rate_penalty"] = neuron.attrs["rate_penalty"]
    return model


def _agreed_step(neuron: Model, dt: float | None) -> float:
    own = neuron.attrs["program"].dt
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
    if neuron._func is not temporal.forward:
        raise ValueError(
            "neuron must not be timed or wrapped, since it runs as part of the SpikingLayer; "
            'time that instead: SpikingLayer(...) @ "name"'
        )
    return neuron


def init(model: Model, X: Any = None, Y: Any = None) -> None:
    program: SpikingProgram = model.attrs["program"]
    sample = read_sample(model, X, assumed_rank=3 if program.n_steps is None else 2)
    check_size(model)
    init_settings(model)
    fires, has_threshold = program.fires, "threshold" in program.quantities
    drive = 0.5 * float(get_value(model, "threshold").mean()) if has_threshold else 0.5
    rate = (_SPIKES_PER_MS if sample.data.ndim == 3 else _HELD_SPIKES_PER_MS) * min(program.dt, 1)
    currents = init_synapses(model, sample, drive)

    scaled = ["W"]
    if program.normalize:
        scaled = ["norm_gain"]
        start_value(model, "norm_gain", drive)
        start_value(model, "norm_shift", 0)
        varies = currents.std(axis=0) > 1e-3 * drive  # a sample of one held row does not
        start_value(model, "running_mean", np.where(varies, currents.mean(axis=0), 0))
        start_value(model, "running_variance", np.where(varies, currents.var(axis=0), drive**2))
    if program.recurrent:
        width = model.get_dim("nO")
        spread = (
            _FEEDBACK_SHARE * drive / np.sqrt(max(width * _SPIKES_PER_MS, 1) * min(program.dt, 1))
        )
        start_value(model, "W_rec", np.random.normal(0, spread if fires else 0, (width, width)))
        scaled.append("W_rec")
    if fires:
        calibrate(model, sample, scaled, rate)
