"""Neurons with a slow second variable, and neurons that users write."""

from collections.abc import Callable
from dataclasses import dataclass, field

import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient

from .neurons import LeakyIntegrateAndFire, Variables
from .surrogates import SuperSpike, Surrogate, spike
from .types import Params


@dataclass(frozen=True)
class _Adapting(LeakyIntegrateAndFire):
    """A LIF with one more variable, last, that decays by `rho = exp(-dt / tau_adapt)`."""

    def coefficients(self, settings: Params, dt: float) -> Params:
        slow = {
            name: jnp.asarray(settings[name]) for name in ("jump", "coupling") if name in settings
        }
        return (
            super().coefficients(settings, dt)
            | slow
            | {"rho": jnp.exp(-dt / settings["tau_adapt"])}
        )

    def init(self, coefficients: Params, shape: tuple[int, ...]) -> Variables:
        voltage, *others = super().init(coefficients, shape)
        return voltage, *others, voltage


@dataclass(frozen=True)
class AdaptiveThreshold(_Adapting):
    """A LIF whose threshold is `threshold + a`, with `a = rho * a + jump * s` after each step."""

    def step(self, coefficients: Params, state: Variables, x: Array) -> tuple[Array, Variables]:
        raised = coefficients | {"threshold": coefficients["threshold"] + state[-1]}
        spikes, fast = super().step(raised, state[:-1], x)
        return spikes, (*fast, coefficients["rho"] * state[-1] + coefficients["jump"] * spikes)


@dataclass(frozen=True)
class AdaptiveCurrent(_Adapting):
    """A LIF whose input is `x - (1 - beta) * w`. After the reset:

    w = rho * w + (1 - rho) * coupling * v + jump * s
    """

    def step(self, coefficients: Params, state: Variables, x: Array) -> tuple[Array, Variables]:
        rho, drag = coefficients["rho"], (1 - coefficients["beta"]) * state[-1]
        spikes, fast = super().step(coefficients, state[:-1], x - drag)
        following = rho * state[-1] + (1 - rho) * coefficients["coupling"] * fast[0]
        return spikes, (*fast, following + coefficients["jump"] * spikes)


_PEAK, _START, _SWING = 30.0, -65.0, 100.0  # mV


@dataclass(frozen=True)
class QuadraticRecovery:
    """Izhikevich's (2003) neuron, with `v` in mV and in two half steps as he takes them.

        v' = 0.04 v^2 + 5 v + 140 - u + x        u' = recovery_rate * (sensitivity * v - u)

    At 30 mV it spikes, `v` becomes `v_reset`, and `u` gains `jump`. No gradient passes the reset.
    """

    surrogate: Surrogate = field(default_factory=SuperSpike)

    def coefficients(self, settings: Params, dt: float) -> Params:
        names = "recovery_rate", "sensitivity", "v_reset", "jump"
        return {name: jnp.asarray(settings[name], float) for name in names} | {
            "dt": jnp.asarray(dt)
        }

    def init(self, coefficients: Params, shape: tuple[int, ...]) -> Variables:
        voltage = jnp.full(shape, _START, coefficients["v_reset"].dtype)
        return voltage, coefficients["sensitivity"] * voltage

    def step(self, coefficients: Params, state: Variables, x: Array) -> tuple[Array, Variables]:
        (v, u), dt = state, coefficients["dt"]
        for _ in range(2):
            v = v + dt / 2 * (0.04 * v * v + 5 * v + 140 - u + x)
        spikes = spike((v - _PEAK) / _SWING, self.surrogate)
        u = u + dt * coefficients["recovery_rate"] * (
            coefficients["sensitivity"] * jnp.minimum(v, _PEAK) - u
        )
        fired = stop_gradient(spikes)
        return spikes, (
            jnp.where(fired > 0, coefficients["v_reset"], v),
            u + fired * coefficients["jump"],
        )


@dataclass(frozen=True)
class UserDynamics:
    """`function(settings, state, x) -> (y, state)`, whose settings are `names` and "dt"."""

    function: Callable[[Params, Variables, Array], tuple[Array, Variables]]
    names: tuple[str, ...]
    initial: tuple[float, ...]
    fires: bool

    def coefficients(self, settings: Params, dt: float) -> Params:
        return {name: jnp.asarray(settings[name]) for name in self.names} | {"dt": jnp.asarray(dt)}

    def init(self, coefficients: Params, shape: tuple[int, ...]) -> Variables:
        return tuple(jnp.full(shape, value, jnp.float32) for value in self.initial)

    def step(self, coefficients: Params, state: Variables, x: Array) -> tuple[Array, Variables]:
        y, after = self.function(coefficients, state, x)
        if not isinstance(after, tuple | list) or len(after) != len(state):
            raise ValueError(f"step must return (y, state), with {len(state)} variables in a tuple")
        y, *variables = (
            jnp.broadcast_to(jnp.asarray(value, x.dtype), x.shape) for value in (y, *after)
        )
        # A comparison in the user's step would turn a diverged voltage into plausible silence.
        return jnp.where(jnp.isfinite(variables[0]), y, jnp.nan), tuple(variables)
