"""Choosing what trains, and how fast."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from thinc.api import Model, Optimizer

from .. import checks
from ..bridge.quantities import Delay
from ..bridge.wrapping import without, wrappers
from ..timing.names import name_layers


def find_layer(model: Model, name: str) -> Model:
    """The layer with this `@` name, or the name that `record` and `profile` give it."""
    names = name_layers(model)
    checks.one_of("name", name, names.values())
    return next(node for node in model.walk() if names[node.id] == name)


def freeze(model: Model, names: str | Iterable[str] | None = None) -> Model:
    """Stop the parameters `names`, or all, from changing in any layer of `model`.

    Gradients still pass through. Copies stay frozen, but a checkpoint does not record it.
    """
    return _change_frozen(model, names, frozenset.union)


def unfreeze(model: Model, names: str | Iterable[str] | None = None) -> Model:
    """Undo `freeze`."""
    return _change_frozen(model, names, frozenset.difference)


def add_rate_penalty(layer: Model, target: float = 0.05, strength: float = 10.0) -> Model:
    """Add `strength * mean((rate - target)^2)` over a layer's neurons to the loss, in backprop.

    A rate is in spikes per step, over the batch. The figure that `fit` reports leaves this out.
    """
    if not getattr(layer.attrs.get("program"), "fires", False):
        raise ValueError(f"layer must be one of snnlayers' spiking layers; got {layer.name!r}")
    layer.attrs["rate_penalty"] = [
        checks.fraction("target", target),
        checks.non_negative("strength", strength),
    ]
    return layer


class LearnRates:
    """An optimizer for `model` with its own rate for some kinds of parameter, by name.

    >>> optimizer = LearnRates(Adam(5e-3), model, {"delay": 0.1, "tau_mem": 1e-3})

    A delay's rate is in steps, and "delay" stands for "delay_rec" too unless that is given.
    A schedule scales all rates alike.
    """

    def __init__(self, optimizer: Optimizer, model: Model, rates: Mapping[str, float]) -> None:
        known = _param_names(model)
        for name, rate in rates.items():
            checks.one_of(
                "a rate's name", name, sorted(known | {n.removesuffix("_rec") for n in known})
            )
            checks.non_negative(f"the rate of {name}", rate)
        base, scales = checks.positive("the optimizer's learn_rate", optimizer.learn_rate), {}
        rates = ({"delay_rec": rates["delay"]} if "delay" in rates else {}) | dict(rates)
        for node in model.walk():
            for name in rates.keys() & node.param_names:
                scales[node.id, name] = rates[name] / base * _steps_per_unit(node, name)
        vars(self).update(optimizer=optimizer, scales=scales)

    def __call__(self, key: Any, weights: Any, gradient: Any, *, lr_scale: float = 1.0) -> Any:
        return self.optimizer(key, weights, gradient, lr_scale=lr_scale * self.scales.get(key, 1.0))

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("optimizer"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.optimizer, name, value)


def _steps_per_unit(layer: Model, name: str) -> float:
    kind = layer.attrs["program"].quantities.get(name) if "program" in layer.attrs else None
    return (
        kind.dt / (kind.high - kind.low)
        if isinstance(kind, Delay) and kind.high > kind.low
        else 1.0
    )


def _param_names(model: Model) -> set[str]:
    return {p for node in model.walk() for p in node.param_names if not p.endswith("_anchor")}


@dataclass(frozen=True)
class _FrozenForward:
    forward: Callable
    names: frozenset[str]

    def __call__(self, model: Model, X: Any, is_train: bool) -> tuple[Any, Callable]:
        held = {name: model.get_param(name) for name in self.names if model.has_param(name)}
        Y, backprop = self.forward(model, X, is_train=is_train)
        for name, value in held.items():  # running statistics change in the forward pass
            model.set_param(name, value)

        def backprop_frozen(dY: Any) -> Any:
            dX = backprop(dY)
            _drop_gradients(model, self.names)
            return dX

        return Y, backprop_frozen


def _change_frozen(model: Model, names: str | Iterable[str] | None, change: Callable) -> Model:
    known = _param_names(model)
    asked = known if names is None else [names] if isinstance(names, str) else names
    chosen = {checks.one_of("names", name, sorted(known)) for name in asked}
    for node in model.walk():
        forward = without(node._func, _FrozenForward)
        frozen = frozenset(name for f in wrappers(node._func, _FrozenForward) for name in f.names)
        frozen = change(frozen, chosen & set(node.param_names))
        node._func = _FrozenForward(forward, frozen) if frozen else forward
        _drop_gradients(node, frozen)
    return model


def _drop_gradients(layer: Model, names: Iterable[str]) -> None:
    """With a zero gradient, momentum and weight decay would still move a parameter."""
    for name in names:
        layer._params._grads.pop((layer.id, name), None)
