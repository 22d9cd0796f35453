from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from thinc.api import Model, registry

from .. import checks
from ..bridge.adapter import own_layer, take_spike_times
from ..bridge.models.gradient_kinds import inputs_of
from ..bridge.models.structure import chains_in, program_of
from ..bridge.thinc_internals import being_initialized
from ..programs.ensembles import DelayedSynapseProgram, NeuronProgram
from .initializing.standardizing import asks_for_scaling
from .initializing.synapses import (
    Initializer,
    checked_initializer,
    drawn_by,
    infer_outputs,
    init_synapses,
    read_sample,
)

_DRIVE = 0.6  # makes a default LIF fire at a few per cent


@registry.layers("snnlayers.DelayedSynapse.v1")
def DelayedSynapse(
    nO: int | None = None,
    nI: int | None = None,
    *,
    max_delay: float,
    per: str = "synapse",
    learn_delays: bool = True,
    mask: Any = None,
    queue: str | int = "lossless",
    gradient: str = "surrogate",
    bias: bool = True,
    init_W: Initializer = None,
    standardize: bool | None = None,
    dt: float = 1.0,
) -> Model:
    """Weighted synapses with learned delays, (batch, time, nI) to (batch, time, nO).

        y[t, o] = b[o] + sum_i W[o, i] * x[t - round(delay[o, i] / dt), i]

    Training and prediction use the same rounded delays.

    Args:
        max_delay: The longest delay in ms. Delays start uniform between 0 and this.
        per: "synapse" for a delay of shape (nO, nI), or "axon" for one per input.
        learn_delays: False keeps the delays as they are.
        mask: A (nO, nI) array that is 0 where there is no synapse.
        queue: What a synapse does with a spike while earlier ones are under way: "lossless" keeps
            all, "newest" the new one, "oldest" the earlier one, and a number k the earliest k.
        gradient: It becomes "spike_time" by itself, if the neurons before or after it have that.
        bias: False keeps `b` at 0.
        init_W: One of Thinc's initializers, whose weights are used as it draws them. If left out,
            they are scaled to suit the sample.
        standardize: Take each input channel as `(x - input_mean) / input_scale`, with both from the
            sample. By default that is done for a model's own input, if it is real-valued and its
            channels have large offsets or very different scales.
    """
    program = DelayedSynapseProgram(
        max_delay=max_delay,
        per=per,
        learn_delays=bool(learn_delays),
        masked=mask is not None,
        queue=queue,
        gradient=checks.one_of("gradient", gradient, ("surrogate", "spike_time")),
        bias=bool(bias),
        standardize=bool(standardize),
        dt=dt,
    )
    if np.ndim(mask) == 2 and nO is None:
        nO = len(mask)
    fixed = {} if mask is None else {"mask": mask}
    dims = {"nO": nO, "nI": nI}
    start = partial(init, checked_initializer("init_W", init_W))
    model = own_layer("DelayedSynapse", program, init=start, dims=dims, fixed=fixed)
    model.attrs.update(asks_for_scaling(standardize))
    return model


def init(init_W: Initializer, model: Model, X: Any = None, Y: Any = None) -> None:
    sample = read_sample(model, X)
    infer_outputs(model, Y)
    if _stands_beside_spike_times(model, being_initialized() or model):
        take_spike_times(model)
    with drawn_by(model, {"W": init_W}):
        init_synapses(model, X, sample, _DRIVE)


def _stands_beside_spike_times(model: Model, whole: Model) -> bool:
    after = [b for row in chains_in(whole) for a, b in pairwise(row) if a.id == model.id]
    neurons = [program for program in map(program_of, after) if isinstance(program, NeuronProgram)]
    return any(program.spike_time for program in neurons) or any(
        layer.id == model.id and carried == "spike times" for layer, carried in inputs_of(whole)
    )
