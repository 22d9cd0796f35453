"""The mathematics, in pure JAX. It takes every JAX transformation and runs on every device."""

from .adaptive import AdaptiveCurrent, AdaptiveThreshold, QuadraticRecovery, UserDynamics
from .checkpointing import scan
from .circuit import Circuit, init_state
from .glm import bernoulli_log_likelihood, coupled_logits
from .lines import DelayLine
from .neurons import Dynamics, LeakyIntegrateAndFire, LeakyIntegrator, TimedIntegrateAndFire
from .reductions import reduce_steps
from .simulation import simulate
from .spike_times import crossing_lateness, move
from .surrogates import Arctan, Sigmoid, SuperSpike, Triangle, spike

__all__ = [
    "AdaptiveCurrent",
    "AdaptiveThreshold",
    "Arctan",
    "Circuit",
    "DelayLine",
    "Dynamics",
    "LeakyIntegrateAndFire",
    "LeakyIntegrator",
    "QuadraticRecovery",
    "Sigmoid",
    "SuperSpike",
    "TimedIntegrateAndFire",
    "Triangle",
    "UserDynamics",
    "bernoulli_log_likelihood",
    "coupled_logits",
    "crossing_lateness",
    "init_state",
    "move",
    "reduce_steps",
    "scan",
    "simulate",
    "spike",
]
