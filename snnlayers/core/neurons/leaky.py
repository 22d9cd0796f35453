"""Leaky neurons, with and without a threshold."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient

from ... import checks
from ..gradients import tangent_of
from ..quantities import Duration, Quantity
from .base import THRESHOLD, Variables, time_constant
from .spike_times import crossing_lateness, move
from .surrogates import SuperSpike, Surrogate, spike

RISE_NEEDS_TAU_SYN = "tau_rise needs tau_syn, the time in which the current falls again"


class Leak(NamedTuple):
    """The decays of the voltage, the current and its rise. A neuron may lack the last two."""

    beta: Array
    alpha: Array | None
    gamma: Array | None
    dt: Array | None


class Firing(NamedTuple):
    leak: Leak
    threshold: Array
    pause: Array | None
    """The refractory period in steps, if there is one."""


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

    def describe_settings(self, dt: float) -> dict[str, Quantity]:
        return dict.fromkeys(("tau_mem", "tau_syn", "tau_rise"), time_constant(dt))

    def coefficients(self, settings: Mapping[str, Any], dt: float) -> Leak:
        taus = map(settings.get, ("tau_mem", "tau_syn", "tau_rise"))
        beta, alpha, gamma = (None if tau is None else jnp.exp(-dt / tau) for tau in taus)
        if alpha is None and gamma is not None:
            raise ValueError(RISE_NEEDS_TAU_SYN)
        step = None if alpha is None else jnp.asarray(dt)
        return Leak(jnp.ones(()) if beta is None else beta, alpha, gamma, step)

    def init(self, coefficients: Leak, shape: tuple[int, ...]) -> Variables:
        n_variables = 1 + (coefficients.alpha is not None) + (coefficients.gamma is not None)
        return (jnp.zeros(shape, coefficients.beta.dtype),) * n_variables

    def step(self, coefficients: Leak, state: Variables, x: Array) -> tuple[Array, Variables]:
        beta, alpha, gamma, dt = coefficients
        filters: Variables = ()
        if gamma is not None:
            x = gamma * state[2] + (1 - gamma) * x
            filters = (x,)
        if alpha is not None and dt is not None:
            current = alpha * state[1] + x
            x, filters = current * dt, (current, *filters)
        voltage = beta * state[0] + x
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
    stays where the reset left it. The steps still to wait are then the last state variable,
    whose tangent is that of the spikes of about the last refractory period.
    """

    reset: str = "subtract"
    surrogate: Surrogate = field(default_factory=SuperSpike)
    detach_reset: bool = False

    def __post_init__(self) -> None:
        checks.one_of("reset", self.reset, ("subtract", "zero", "delayed", "multiple"))

    def describe_settings(self, dt: float) -> dict[str, Quantity]:
        firing = {"threshold": THRESHOLD, "refractory": Duration(("nO",), dt=dt)}
        return _MEMBRANE.describe_settings(dt) | firing

    def coefficients(self, settings: Mapping[str, Any], dt: float) -> Any:
        refractory = settings.get("refractory")
        pause = None if refractory is None else jnp.round(refractory / dt)
        return Firing(
            _MEMBRANE.coefficients(settings, dt), jnp.asarray(settings["threshold"]), pause
        )

    def init(self, coefficients: Any, shape: tuple[int, ...]) -> Variables:
        membrane = _MEMBRANE.init(coefficients.leak, shape)
        return membrane + membrane[:1] * (coefficients.pause is not None)

    def step(self, coefficients: Any, state: Variables, x: Array) -> tuple[Array, Variables]:
        leak, threshold, pause = coefficients
        charged, (_, *currents) = _MEMBRANE.step(leak, state, x)
        spikes = spike(charged - threshold, self.surrogate)
        if self.reset == "multiple":
            spikes += stop_gradient(jnp.maximum(jnp.floor(charged / threshold) - 1, 0))
        if pause is None:
            return spikes, (self._reset(coefficients, charged, spikes), *currents)

        waiting = state[-1] > 0
        spikes = jnp.where(waiting & (spikes >= 0), 0, spikes)  # a NaN still shows
        # A share of a spike that came earlier would have blocked as much of this one. Without that
        # term an earlier input seems to add spikes, and delays drift late.
        earlier = tangent_of(state[-1])
        recent = earlier * stop_gradient(1 - 1 / jnp.maximum(pause, 1)) + tangent_of(spikes)
        spikes -= jnp.where(spikes > 0, earlier, 0)
        voltage = self._reset(coefficients, jnp.where(waiting, state[0], charged), spikes)
        wait = stop_gradient(jnp.where(spikes > 0, pause, jnp.maximum(state[-1] - 1, 0)))
        wait += jnp.where((spikes > 0) | (pause == 0), 0, recent)
        return spikes, (voltage, *currents, wait)

    def _reset(self, coefficients: Firing, voltage: Array, spikes: Array) -> Array:
        if self.detach_reset:
            spikes = stop_gradient(spikes)
        if self.reset == "zero":
            return voltage * (1 - spikes)
        if self.reset == "delayed":
            spikes = spikes / coefficients.leak.beta
        return voltage - coefficients.threshold * spikes


@dataclass(frozen=True)
class TimedIntegrateAndFire(LeakyIntegrateAndFire):
    """The same neuron, with gradients that say when it spikes. See `spike_times`.

    A spike passes its lateness on, and the reset forgets all else. A neuron that starts to charge
    `k` steps late is lower by `k` times its rise. That lateness is one more state variable.
    """

    def __post_init__(self) -> None:
        checks.one_of("with spike-time gradients, reset", self.reset, ("subtract", "zero"))

    def init(self, coefficients: Firing, shape: tuple[int, ...]) -> Variables:
        voltage, *others = super().init(coefficients, shape)
        return voltage, *others, voltage

    def step(self, coefficients: Firing, state: Variables, x: Array) -> tuple[Array, Variables]:
        (leak, threshold, pause), state, pending = coefficients, state[:-1], state[-1]
        spikes, (voltage, *others) = super().step(coefficients, state, x)
        spikes, voltage = stop_gradient((spikes, voltage))
        waiting, has_just_fired = jnp.asarray(False), jnp.asarray(True)
        if pause is not None:
            waiting, has_just_fired = state[-1] > 0, state[-1] == pause
            others[-1] = stop_gradient(others[-1])

        charged, _ = _MEMBRANE.step(leak, state, x)
        charged = charged - stop_gradient(charged - state[0]) * pending
        lateness = jnp.where(waiting, 0, crossing_lateness(state[0], charged, threshold))
        voltage += jnp.where(waiting | (spikes > 0), 0, tangent_of(charged))
        moved = move(spikes, lateness, jnp.where(has_just_fired, pending, 0))
        return moved, (voltage, *others, jnp.where(waiting, pending, lateness))
