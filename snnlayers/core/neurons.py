"""Neurons, each an elementwise step over a tuple of state."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias

import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient

from .. import checks
from .spike_times import crossing_lateness, move, tangent_of
from .surrogates import SuperSpike, Surrogate, spike
from .types import Params

Variables: TypeAlias = tuple[Array, ...]

_DECAYS = {"beta": "tau_mem", "alpha": "tau_syn", "gamma": "tau_rise"}


class Dynamics(Hashable, Protocol):
    """A neuron's equations. The CPU kernels are generated from `step`, so it stands only here."""

    def coefficients(self, settings: Params, dt: float) -> Params:
        """What `step` needs, worked out once from settings such as `tau_mem`."""

    def init(self, coefficients: Params, shape: tuple[int, ...]) -> Variables:
        """The state at rest, voltage first."""

    def step(self, coefficients: Params, state: Variables, x: Array) -> tuple[Array, Variables]:
        """The output and the next state, given one step's input."""


@dataclass(frozen=True)
class LeakyIntegrator:
    """A voltage that sums its input and leaks. The output is that voltage.

    With `beta = exp(-dt / tau_mem)` and `alpha = exp(-dt / tau_syn)`:

        without tau_syn:  v = beta * v + x
        with tau_syn:     i = alpha * i + x;  v = beta * v + i * dt

    With `tau_rise` too, and `gamma = exp(-dt / tau_rise)`, the input first passes through
    `r = gamma * r + (1 - gamma) * x`. Without `tau_mem`, `beta` is 1. The state is `(v,)`,
    `(v, i)` or `(v, i, r)`.
    """

    def coefficients(self, settings: Params, dt: float) -> Params:
        decays = {
            name: jnp.exp(-dt / settings[tau]) for name, tau in _DECAYS.items() if tau in settings
        }
        decays.setdefault("beta", jnp.ones(()))
        return decays | ({"dt": jnp.asarray(dt)} if "alpha" in decays else {})

    def init(self, coefficients: Params, shape: tuple[int, ...]) -> Variables:
        return (jnp.zeros(shape, coefficients["beta"].dtype),) * len(_DECAYS.keys() & coefficients)

    def step(self, coefficients: Params, state: Variables, x: Array) -> tuple[Array, Variables]:
        filters: Variables = ()
        if "gamma" in coefficients:
            x = coefficients["gamma"] * state[2] + (1 - coefficients["gamma"]) * x
            filters = (x,)
        if "alpha" in coefficients:
            current = coefficients["alpha"] * state[1] + x
            x, filters = current * coefficients["dt"], (current, *filters)
        voltage = coefficients["beta"] * state[0] + x
        return voltage, (voltage, *filters)


_MEMBRANE = LeakyIntegrator()


@dataclass(frozen=True)
class LeakyIntegrateAndFire:
    """A `LeakyIntegrator` that spikes, and is reset in the same step.

        s = v >= threshold
        v = v - threshold * s  ("subtract")    or    v = v * (1 - s)  ("zero")

    "delayed" subtracts after the next step's decay, as snnTorch does by default. "multiple" fires
    and subtracts as often as the threshold fits into `v`, as Sinabs does.

    With a `refractory` setting, the neuron is silent for that long after a spike and its voltage
    stays where the reset left it. The steps still to wait are then the last state variable.
    """

    reset: str = "subtract"
    surrogate: Surrogate = field(default_factory=SuperSpike)
    detach_reset: bool = False

    def __post_init__(self) -> None:
        checks.one_of("reset", self.reset, ("subtract", "zero", "delayed", "multiple"))

    def coefficients(self, settings: Params, dt: float) -> Params:
        firing = {"threshold": jnp.asarray(settings["threshold"])}
        if "refractory" in settings:
            firing["pause"] = jnp.round(settings["refractory"] / dt)
        return _MEMBRANE.coefficients(settings, dt) | firing

    def init(self, coefficients: Params, shape: tuple[int, ...]) -> Variables:
        membrane = _MEMBRANE.init(coefficients, shape)
        return membrane + membrane[:1] * ("pause" in coefficients)

    def step(self, coefficients: Params, state: Variables, x: Array) -> tuple[Array, Variables]:
        charged, (_, *currents) = _MEMBRANE.step(coefficients, state, x)
        spikes = spike(charged - coefficients["threshold"], self.surrogate)
        if self.reset == "multiple":
            spikes += stop_gradient(
                jnp.maximum(jnp.floor(charged / coefficients["threshold"]) - 1, 0)
            )
        if "pause" not in coefficients:
            return spikes, (self._reset(coefficients, charged, spikes), *currents)
        waiting = state[-1] > 0
        spikes = jnp.where(waiting & (spikes >= 0), 0, spikes)  # a NaN still shows
        voltage = self._reset(coefficients, jnp.where(waiting, state[0], charged), spikes)
        wait = jnp.where(spikes > 0, coefficients["pause"], jnp.maximum(state[-1] - 1, 0))
        return spikes, (voltage, *currents, stop_gradient(wait))

    def _reset(self, coefficients: Params, voltage: Array, spikes: Array) -> Array:
        if self.detach_reset:
            spikes = stop_gradient(spikes)
        if self.reset == "zero":
            return voltage * (1 - spikes)
        if self.reset == "delayed":
            spikes = spikes / coefficients["beta"]
        return voltage - coefficients["threshold"] * spikes


@dataclass(frozen=True)
class TimedIntegrateAndFire(LeakyIntegrateAndFire):
    """The same neuron, with gradients that say when it spikes. See `spike_times`.

    A spike passes its lateness on, and the reset forgets all else. A neuron that starts to charge
    `k` steps late is lower by `k` times its rise. That lateness is one more state variable.
    """

    def __post_init__(self) -> None:
        checks.one_of("with spike-time gradients, reset", self.reset, ("subtract", "zero"))

    def init(self, coefficients: Params, shape: tuple[int, ...]) -> Variables:
        voltage, *others = super().init(coefficients, shape)
        return voltage, *others, voltage

    def step(self, coefficients: Params, state: Variables, x: Array) -> tuple[Array, Variables]:
        state, pending, threshold = state[:-1], state[-1], coefficients["threshold"]
        spikes, (voltage, *others) = super().step(coefficients, state, x)
        spikes, voltage = stop_gradient((spikes, voltage))
        waiting, has_just_fired = jnp.asarray(False), jnp.asarray(True)
        if "pause" in coefficients:
            waiting, has_just_fired = state[-1] > 0, state[-1] == coefficients["pause"]

        charged, _ = _MEMBRANE.step(coefficients, state, x)
        charged = charged - stop_gradient(charged - state[0]) * pending
        lateness = jnp.where(waiting, 0, crossing_lateness(state[0], charged, threshold))
        voltage += jnp.where(waiting | (spikes > 0), 0, tangent_of(charged))
        moved = move(spikes, lateness, jnp.where(has_just_fired, pending, 0))
        return moved, (voltage, *others, jnp.where(waiting, pending, lateness))
