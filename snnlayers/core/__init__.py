"""The mathematics, in pure JAX. It takes every JAX transformation and runs on every device."""

from .circuit import Circuit, init_state, simulate
from .neurons import Dynamics, LeakyIntegrateAndFire, LeakyIntegrator
from .reductions import reduce_steps
from .surrogates import Arctan, Sigmoid, SuperSpike, Triangle, spike

__all__ = [
    "Arctan",
    "Circuit",
    "Dynamics",
    "LeakyIntegrateAndFire",
    "LeakyIntegrator",
    "Sigmoid",
    "SuperSpike",
    "Triangle",
    "init_state",
    "reduce_steps",
    "simulate",
    "spike",
]
