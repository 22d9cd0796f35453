"""The mathematics, in pure JAX. It takes every JAX transformation and runs on every device."""

from .checkpointing import scan
from .circuit import Circuit, init_state, simulate
from .neurons.adaptive import AdaptiveCurrent, AdaptiveThreshold, QuadraticRecovery
from .neurons.base import Dynamics
from .neurons.leaky import LeakyIntegrateAndFire, LeakyIntegrator, TimedIntegrateAndFire
from .neurons.own import UserDynamics
from .neurons.spike_times import centre, crossing_lateness, move
from .neurons.surrogates import Arctan, Sigmoid, SuperSpike, Triangle, spike
from .quantities import Delay, Offset, Scale, Weight
from .signals.glm import bernoulli_log_likelihood, coupled_logits
from .signals.reductions import reduce_steps
from .synapses.base import Synapses
from .synapses.lines import DelayLine

__all__ = [
    "AdaptiveCurrent",
    "AdaptiveThreshold",
    "Arctan",
    "Circuit",
    "Delay",
    "DelayLine",
    "Dynamics",
    "LeakyIntegrateAndFire",
    "LeakyIntegrator",
    "Offset",
    "QuadraticRecovery",
    "Scale",
    "Sigmoid",
    "SuperSpike",
    "Synapses",
    "TimedIntegrateAndFire",
    "Triangle",
    "UserDynamics",
    "Weight",
    "bernoulli_log_likelihood",
    "centre",
    "coupled_logits",
    "crossing_lateness",
    "init_state",
    "move",
    "reduce_steps",
    "scan",
    "simulate",
    "spike",
]
