"""Pooling and flattening at each step of (batch, time, channels, height, width)."""

from typing import Any

from thinc.api import Model, registry

from ... import checks
from ...bridge.adapter import own_layer
from ...programs.images import FlattenProgram, PoolProgram


@registry.layers("snnlayers.SumPool2d.v1")
def SumPool2d(kernel_size: Any = 2, *, stride: Any = None, padding: Any = 0) -> Model:
    """The sum over each window, which keeps spike counts. `stride` is `kernel_size` if left out."""
    return _pooling("Sum", kernel_size, stride, padding)


@registry.layers("snnlayers.AvgPool2d.v1")
def AvgPool2d(kernel_size: Any = 2, *, stride: Any = None, padding: Any = 0) -> Model:
    """The mean over each window, with any padding counted as zeros."""
    return _pooling("Avg", kernel_size, stride, padding)


@registry.layers("snnlayers.MaxPool2d.v1")
def MaxPool2d(kernel_size: Any = 2, *, stride: Any = None, padding: Any = 0) -> Model:
    """The largest value in each window. Values that tie for it share the gradient."""
    return _pooling("Max", kernel_size, stride, padding)


@registry.layers("snnlayers.Flatten.v1")
def Flatten() -> Model:
    """(batch, time, channels, height, width) to (batch, time, features)."""
    return own_layer("Flatten", FlattenProgram())


def _pooling(how: str, kernel_size: Any, stride: Any, padding: Any) -> Model:
    size, margin = checks.pair("kernel_size", kernel_size), checks.pair("padding", padding, least=0)
    if any(pad >= side for pad, side in zip(margin, size, strict=True)):
        raise ValueError(f"padding must be less than kernel_size={size}; got {padding!r}")
    step = size if stride is None else checks.pair("stride", stride)
    return own_layer(f"{how}Pool2d", PoolProgram(how=how, size=size, stride=step, padding=margin))
