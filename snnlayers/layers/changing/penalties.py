"""Steering how a layer fires."""

from thinc.api import Model

from ... import checks
from ...bridge.models.structure import check_layer, program_of


def add_rate_penalty(layer: Model, target: float = 0.05, strength: float = 10.0) -> Model:
    """Add `strength * mean((rate - target)^2)` over a layer's neurons to the loss, in backprop.

    A rate is in spikes per step, over the batch. The figure that `fit` reports leaves this out.
    """
    if not getattr(program_of(check_layer("layer", layer)), "fires", False):
        raise ValueError(f"layer must be one of snnlayers' spiking layers; got {layer.name!r}")
    layer.attrs["rate_penalty"] = [
        checks.fraction("target", target),
        checks.non_negative("strength", strength),
    ]
    return layer
