"""Neurons with a slow second variable."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient

from ..quantities import Offset, Quantity
from .base import Variables, time_constant
from .leaky import Firing, LeakyIntegrateAndFire
from .surrogates import SuperSpike, Surrogate, spike

_NOT_NEGATIVE, _ANY = Offset(("nO",), low=0.0), Offset(("nO",))
_COUPLING = Offset(("nO",), low=-1.0)  # below that, the resting voltage runs away


class Adaptation(NamedTuple):
    firing: Firing
    rho: Array
    jump: Array
    coupling: Any = None


@dataclass(frozen=True)
class _Adapting(LeakyIntegrateAndFire):
    """A LIF with one more variable, last, that decays by `rho = exp(-dt / tau_adapt)`."""

    def describe_settings(self, dt: float) -> dict[str, Quantity]:
        slow = {"tau_adapt": time_constant(dt), "jump": _NOT_NEGATIVE}
        return super().describe_settings(dt) | slow

    def coefficients(self, settings: Mapping[str, Any], dt: float) -> Adaptation:
        rho = jnp.exp(-dt / settings["tau_adapt"])
        return Adaptation(super().coefficients(settings, dt), rho, jnp.asarray(settings["jump"]))

    def init(self, coefficients: Adaptation, shape: tuple[int, ...]) -> Variables:
        voltage, *others = super().init(coefficients.firing, shape)
        return voltage, *others, voltage


@dataclass(frozen=True)
class AdaptiveThreshold(_Adapting):
    """A LIF whose threshold is `threshold + a`, with `a = rho * a + jump * s` after each step."""

    def step(self, coefficients: Adaptation, state: Variables, x: Array) -> tuple[Array, Variables]:
        firing, rho, jump, _ = coefficients
        raised = firing._replace(threshold=firing.threshold + state[-1])
        spikes, fast = super().step(raised, state[:-1], x)
        return spikes, (*fast, rho * state[-1] + jump * spikes)


@dataclass(frozen=True)
class AdaptiveCurrent(_Adapting):
    """A LIF whose input is `x - (1 - beta) * w`. After the reset:

    w = rho * w + (1 - rho) * coupling * v + jump * s
    """

    def describe_settings(self, dt: float) -> dict[str, Quantity]:
        return super().describe_settings(dt) | {"coupling": _COUPLING}

    def coefficients(self, settings: Mapping[str, Any], dt: float) -> Adaptation:
        coupling = jnp.asarray(settings["coupling"])
        return super().coefficients(settings, dt)._replace(coupling=coupling)

    def step(self, coefficients: Adaptation, state: Variables, x: Array) -> tuple[Array, Variables]:
        firing, rho, jump, coupling = coefficients
        spikes, fast = super().step(firing, state[:-1], x - (1 - firing.leak.beta) * state[-1])
        following = rho * state[-1] + (1 - rho) * coupling * fast[0]
        return spikes, (*fast, following + jump * spikes)


_PEAK, _START, _SWING = 30.0, -65.0, 100.0  # mV


class Recovery(NamedTuple):
    recovery_rate: Array
    sensitivity: Array
    v_reset: Array
    jump: Array
    dt: Array


@dataclass(frozen=True)
class QuadraticRecovery:
    """Izhikevich's (2003) neuron, with `v` in mV and in two half steps as he takes them.

        v' = 0.04 v^2 + 5 v + 140 - u + x        u' = recovery_rate * (sensitivity * v - u)

    At 30 mV it spikes, `v` becomes `v_reset`, and `u` gains `jump`. No gradient passes the reset.
    """

    surrogate: Surrogate = field(default_factory=SuperSpike)

    def describe_settings(self, dt: float) -> dict[str, Quantity]:
        return dict.fromkeys(("recovery_rate", "sensitivity", "v_reset", "jump"), _ANY)

    def coefficients(self, settings: Mapping[str, Any], dt: float) -> Recovery:
        values = [jnp.asarray(settings[name], float) for name in self.describe_settings(dt)]
        return Recovery._make([*values, jnp.asarray(dt)])

    def init(self, coefficients: Recovery, shape: tuple[int, ...]) -> Variables:
        voltage = jnp.full(shape, _START, coefficients.v_reset.dtype)
        return voltage, coefficients.sensitivity * voltage

    def step(self, coefficients: Recovery, state: Variables, x: Array) -> tuple[Array, Variables]:
        (v, u), (recovery_rate, sensitivity, v_reset, jump, dt) = state, coefficients
        for _ in range(2):
            v = v + dt / 2 * (0.04 * v * v + 5 * v + 140 - u + x)
        spikes = spike((v - _PEAK) / _SWING, self.surrogate)
        u = u + dt * recovery_rate * (sensitivity * jnp.minimum(v, _PEAK) - u)
        fired = stop_gradient(spikes)
        return spikes, (jnp.where(fired > 0, v_reset, v), u + fired * jump)
