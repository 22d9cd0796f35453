from typing import Any

import numpy as np
from thinc.api import Model, registry

from .. import checks
from ..bridge.adapter import own_layer
from ..programs.ensembles import DelayedSynapseProgram
from .initializing.synapses import infer_outputs, init_synapses, read_sample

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
        gradient: "spike_time" if the neurons before or after it have that gradient.
    """
    program = DelayedSynapseProgram(
        max_delay=max_delay,
        per=per,
        learn_delays=bool(learn_delays),
        masked=mask is not None,
        queue=queue,
        gradient=checks.one_of("gradient", gradient, ("surrogate", "spike_time")),
        dt=dt,
    )
    if np.ndim(mask) == 2 and nO is None:
        nO = len(mask)
    fixed = {} if mask is None else {"mask": mask}
    dims = {"nO": nO, "nI": nI}
    return own_layer("DelayedSynapse", program, init=init, dims=dims, fixed=fixed)


def init(model: Model, X: Any = None, Y: Any = None) -> None:
    sample = read_sample(model, X)
    infer_outputs(model, Y)
    init_synapses(model, sample, _DRIVE)
