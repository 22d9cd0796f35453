import math
from dataclasses import dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from thinc.api import Model, registry

from .. import checks, kernels
from ..bridge import temporal
from ..bridge.memory import check_size
from ..bridge.quantities import Quantity
from ..bridge.sequences import unpack
from ..bridge.storage import storable
from ..bridge.values import get_value, is_given, start_value
from ..core.types import Lengths, Params, State
from .weighted import WeightedProgram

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
) -> Model:
    """A convolution at each step of (batch, time, nI, height, width). Put neurons after it.

    `W` is (nO, nI, height, width), as in PyTorch and NIR. Sizes are a number or a pair.
    """
    height, width = checks.pair("kernel_size", kernel_size)
    program = ConvProgram(
        stride=checks.pair("stride", stride),
        padding=checks.pair("padding", padding, least=0),
        dilation=checks.pair("dilation", dilation),
    )
    dims = {"nO": checks.count("nO", nO), "nI": nI, "nH": height, "nW": width}
    model = temporal.temporal_layer("Conv2d", program, init=init, dims=dims)
    model.attrs["kernel_size"] = [height, width]
    return model


@storable
@dataclass(frozen=True, kw_only=True)
class ConvProgram(WeightedProgram):
    ranks: ClassVar[tuple[int, ...]] = (5,)
    stride: tuple[int, int]
    padding: tuple[int, int]
    dilation: tuple[int, int]

    def width(self, shape: tuple[int, ...]) -> int:
        return shape[2]

    def describe_quantities(self) -> dict[str, Quantity]:
        return {"W": Quantity(("nO", "nI", "nH", "nW")), "b": Quantity(("nO",))}

    def apply(
        self, params: Params, state: State, x: Array, lengths: Lengths, key: Array | None
    ) -> tuple[Array, State]:
        frames = x.reshape(math.prod(x.shape[:2]), *x.shape[2:])
        y = self.convolve(frames, params["W"], params["b"])
        return y.reshape(*x.shape[:2], *y.shape[1:]), state

    def convolve(self, frames: Array, weight: Array, bias: Array) -> Array:
        if weight.ndim != 4 or weight.shape[1] != frames.shape[1]:
            raise ValueError(
                f"W must have {frames.shape[1]} input channels; got shape {weight.shape}"
            )
        padded = jnp.pad(frames, [(0, 0), (0, 0), *((size, size) for size in self.padding)])
        if ((np.array(weight.shape[2:]) - 1) * self.dilation >= padded.shape[2:]).any():
            raise ValueError(f"Conv2d: frames of {frames.shape[2:]} are smaller than the kernel")
        return kernels.convolve(self.stride, self.dilation, padded, weight, bias)


def init(model: Model, X: Any = None, Y: Any = None) -> None:
    """Weights that turn the sample into currents at which default neurons fire now and then."""
    if X is not None:
        batch = temporal.read_input(model, X)
        model.set_dim("nI", batch.data.shape[2])
    if not model.has_dim("nI"):
        raise ValueError("Conv2d needs nI, or a sample X to infer it from")
    check_size(model)
    weight = np.random.standard_normal([model.get_dim(dim) for dim in ("nO", "nI", "nH", "nW")])
    if weight[0].size > 1:  # spikes are never negative, so a filter's mean would swamp its pattern
        weight -= 0.8 * weight.mean(axis=(1, 2, 3), keepdims=True)
    start_value(model, "W", weight)
    start_value(model, "b", 0)
    if is_given(model, "W"):
        return
    power = _ASSUMED_ACTIVITY * weight[0].size
    if X is not None and batch.data.any():
        sample = batch.some(_MOST_SAMPLES)
        currents = unpack(temporal.forward(model, sample.repack(sample.data), is_train=False)[0])
        unbiased = currents.data - get_value(model, "b")[:, None, None]
        power = float(np.mean(currents.valid_rows(unbiased) ** 2)) or power
    start_value(model, "W", weight * _DRIVE / math.sqrt(power))
