"""Neurons, each an elementwise step over a tuple of state."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from .. import checks
from .surrogates import SuperSpike, Surrogate, spike
from .types import Params

Variables: TypeAlias = tuple[Array, ...]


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

    The state is `(v,)` or `(v, i)`.
    """

    def coefficients(self, settings: Params, dt: float) -> Params:
        decays = {"beta": jnp.exp(-dt / settings["tau_mem"])}
        if "tau_syn" in settings:
            decays |= {"alpha": jnp.exp(-dt / settings["tau_syn"]), "dt": jnp.asarray(dt)}
        return decays

    def init(self, coefficients: Params, shape: tuple[int, ...]) -> Variables:
        return (jnp.zeros(shape, coefficients["beta"].dtype),) * (1 + ("alpha" in coefficients))

    def step(self, coefficients: Params, state: Variables, x: Array) -> tuple[Array, Variables]:
        leaked = coefficients["beta"] * state[0]
        if "alpha" not in coefficients:
            voltage = leaked + x
            return voltage, (voltage,)
        current = coefficients["alpha"] * state[1] + x
        voltage = leaked + current * coefficients["dt"]
        return voltage, (voltage, current)


_MEMBRANE = LeakyIntegrator()


@dataclass(frozen=True)
class LeakyIntegrateAndFire:
    """A `LeakyIntegrator` that spikes, and is reset in the same step.

        s = v >= threshold
        v = v - threshold * s  ("subtract")    or    v = v * (1 - s)  ("zero")

    With a `refractory` setting, the neuron is silent for that long after a spike and its voltage
    stays where the reset left it. The steps still to wait are then the last state variable.
    """

    reset: str = "subtract"
    surrogate: Surrogate = field(default_factory=SuperSpike)
    detach_reset: bool = False

    def __post_init__(self) -> None:
        checks.one_of("reset", self.reset, ("subtract", "zero"))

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
        if "pause" not in coefficients:
            return spikes, (self._reset(coefficients, charged, spikes), *currents)
        waiting = state[-1] > 0
        spikes = jnp.where(waiting & (spikes >= 0), 0, spikes)  # a NaN still shows
        voltage = self._reset(coefficients, jnp.where(waiting, state[0], charged), spikes)
        wait = jnp.where(spikes > 0, coefficients["pause"], jnp.maximum(state[-1] - 1, 0))
        return spikes, (voltage, *currents, jax.lax.stop_gradient(wait))

    def _reset(self, coefficients: Params, voltage: Array, spikes: Array) -> Array:
        if self.detach_reset:
            spikes = jax.lax.stop_gradient(spikes)
        if self.reset == "zero":
            return voltage * (1 - spikes)
        return voltage - coefficients["threshold"] * spikes
