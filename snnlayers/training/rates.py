"""A learning rate for each kind of parameter."""

from collections.abc import Mapping
from typing import Any

from thinc.api import Model, Optimizer

from .. import checks
from ..bridge.models.structure import param_names, program_of
from ..core.quantities import Delay
from .checkpoints.replay import replayable


class LearnRates:
    """An optimizer for `model` with its own rate for some kinds of parameter, by name.

    >>> optimizer = LearnRates(Adam(5e-3), model, {"delay": 0.1, "tau_mem": 1e-3})

    A delay's rate is in steps, and "delay" stands for "delay_rec" too unless that is given.
    Under a schedule each rate follows the optimizer's, and is the one given where that peaks. The
    peak of a generator of your own is the highest value that it has given so far.
    """

    def __init__(self, optimizer: Optimizer, model: Model, rates: Mapping[str, float]) -> None:
        if not hasattr(optimizer, "learn_rate"):
            raise TypeError(
                "a rate for each kind of parameter needs one of Thinc's optimizers. With optax, "
                "use optax.partition on the keys of to_jax"
            )
        for name, rate in rates.items():
            checks.non_negative(f"the rate of {name}", rate)
        rates = by_param_names("a rate's name", rates, model)
        base, by_key = optimizer.learn_rate, {}
        if isinstance(optimizer, LearnRates):
            rates, by_key = optimizer.rates | rates, dict(optimizer.by_key)
            base, optimizer = optimizer.base, optimizer.optimizer
        schedule = replayable(optimizer).get("learn_rate")
        if schedule is None:
            checks.positive("the optimizer's learn_rate", base)
        for node in model.walk():
            for name in rates.keys() & node.param_names:
                by_key[node.id, name] = rates[name] * _steps_per_unit(node, name)
        rates = dict(sorted(rates.items()))
        vars(self).update(
            optimizer=optimizer, rates=rates, by_key=by_key, base=base, schedule=schedule
        )

    def __call__(self, key: Any, weights: Any, gradient: Any, *, lr_scale: float = 1.0) -> Any:
        # Thinc's RAdam ignores lr_scale, so the rate itself is changed.
        rate = self.optimizer.learn_rate
        self.optimizer.learn_rate = self.rate_of(key) * lr_scale
        try:
            return self.optimizer(key, weights, gradient)
        finally:
            self.optimizer.learn_rate = rate

    def rate_of(self, key: Any) -> float:
        return self.optimizer.learn_rate * self.scale_of(key)

    def scale_of(self, key: Any) -> float:
        """The factor on the optimizer's rate for one parameter."""
        peak = self.base if self.schedule is None else self.schedule.peak
        return self.by_key[key] / peak if key in self.by_key and peak > 0 else 1.0

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("optimizer"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.optimizer, name, value)


class RatesByName(LearnRates):
    """An optimizer for one step, whose rate is `rates[name]` for the parameters of that name."""

    def __init__(self, optimizer: Any, rates: Mapping[str, float]) -> None:
        vars(self).update(optimizer=optimizer, rates=rates)

    def rate_of(self, key: Any) -> float:
        return self.rates.get(key[1], self.optimizer.learn_rate)


def by_param_names(what: str, given: Mapping[str, Any], model: Model) -> dict[str, Any]:
    """Checked against the model, and with "delay" standing for "delay_rec" too."""
    known = param_names(model)
    for name in given:
        checks.one_of(what, name, sorted(known | {"delay"} if "delay_rec" in known else known))
    return ({"delay_rec": given["delay"]} if "delay" in given else {}) | dict(given)


def _steps_per_unit(layer: Model, name: str) -> float:
    kind = program_of(layer).quantities.get(name) if program_of(layer) else None
    return (
        kind.dt / (kind.high - kind.low)
        if isinstance(kind, Delay) and kind.high > kind.low
        else 1.0
    )
