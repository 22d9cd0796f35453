"""Finding a model's layers, and steering how they fire."""

from thinc.api import Model

from .. import checks
from ..bridge.structure import check_layer
from ..timing.names import name_layers


def find_layer(model: Model, name: str) -> Model:
    """The layer with this `@` name, or the name that `record` and `profile` give it."""
    names = name_layers(check_layer("model", model))
    checks.one_of("name", name, names.values())
    return next(node for node in model.walk() if names[node.id] == name)


def add_rate_penalty(layer: Model, target: float = 0.05, strength: float = 10.0) -> Model:
    """Add `strength * mean((rate - target)^2)` over a layer's neurons to the loss, in backprop.

    A rate is in spikes per step, over the batch. The figure that `fit` reports leaves this out.
    """
    if not getattr(check_layer("layer", layer).attrs.get("program"), "fires", False):
        raise ValueError(f"layer must be one of snnlayers' spiking layers; got {layer.name!r}")
    layer.attrs["rate_penalty"] = [
        checks.fraction("target", target),
        checks.non_negative("strength", strength),
    ]
    return layer


def param_names(model: Model) -> set[str]:
    """The names that a user knows the model's parameters by."""
    nodes = check_layer("model", model).walk()
    return {name for node in nodes for name in node.param_names if not name.endswith("_anchor")}
