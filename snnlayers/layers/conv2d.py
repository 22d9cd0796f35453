import math
from functools import partial
from typing import Any

import numpy as np
from thinc.api import Model, registry

from .. import checks
from ..bridge.adapter import own_layer, predict_alone, read_input
from ..bridge.batches.sequences import unpack
from ..bridge.memory import check_size
from ..bridge.values import get_value, is_given, start_value
from ..core.synapses.convolution import Convolution
from ..programs.images import ConvProgram
from .initializing.synapses import Initializer, checked_initializer, drawn_by

_DRIVE, _ASSUMED_ACTIVITY, _MOST_SAMPLES = 0.5, 0.05, 8


@registry.layers("snnlayers.Conv2d.v1")
def Conv2d(
    nO: int,
    nI: int | None = None,
    *,
    kernel_size: Any = 3,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    bias: bool = True,
    init_W: Initializer = None,
) -> Model:
    """A convolution at each step of (batch, time, nI, height, width). Put neurons after it.

    `W` is (nO, nI, height, width), as in PyTorch and NIR. Sizes are a number or a pair.
    `bias` and `init_W` are as in `DelayedSynapse`.
    """
    height, width = checks.pair("kernel_size", kernel_size)
    synapses = Convolution(
        stride=checks.pair("stride", stride),
        padding=checks.pair("padding", padding, least=0),
        dilation=checks.pair("dilation", dilation),
    )
    dims = {"nO": checks.count("nO", nO), "nI": nI, "nH": height, "nW": width}
    program = ConvProgram(synapses=synapses, bias=bool(bias))
    start = partial(init, checked_initializer("init_W", init_W))
    return own_layer("Conv2d", program, init=start, dims=dims)


def init(init_W: Initializer, model: Model, X: Any = None, Y: Any = None) -> None:
    """Weights that turn the sample into currents at which default neurons fire now and then."""
    if X is not None:
        batch = read_input(model, X)
        model.set_dim("nI", batch.data.shape[2])
    if not model.has_dim("nI"):
        raise ValueError("Conv2d needs nI, or a sample X to infer it from")
    check_size(model)
    weight = np.random.standard_normal([model.get_dim(dim) for dim in ("nO", "nI", "nH", "nW")])
    if weight[0].size > 1:  # spikes are never negative, so a filter's mean would swamp its pattern
        weight -= 0.8 * weight.mean(axis=(1, 2, 3), keepdims=True)
    with drawn_by(model, {"W": init_W}):
        start_value(model, "W", weight)
        start_value(model, "b", 0)
        if is_given(model, "W"):
            return
    power = _ASSUMED_ACTIVITY * weight[0].size
    if X is not None and batch.data.any():
        sample = batch.some(_MOST_SAMPLES)
        currents = unpack(predict_alone(model, sample.repack(sample.data)))
        unbiased = currents.data - get_value(model, "b")[:, None, None]
        power = float(np.mean(currents.valid_rows(unbiased) ** 2)) or power
    start_value(model, "W", weight * _DRIVE / math.sqrt(power))
