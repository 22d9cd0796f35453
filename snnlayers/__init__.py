"""Spiking neurons and delayed synapses as Thinc layers, computed by JAX."""

from importlib import import_module
from typing import Any

from . import core, data
from .bridge.functional import set_params, to_jax
from .bridge.jit import jit
from .bridge.ops import JaxOps
from .bridge.sharding import data_parallel, model_parallel
from .bridge.values import get_value, set_dt, set_value
from .bridge.wrapper import JaxWrapper
from .core.glm import bernoulli_log_likelihood
from .core.surrogates import Arctan, Sigmoid, SuperSpike, Triangle
from .kernels import use_backend
from .layers.delayed_synapse import DelayedSynapse
from .layers.first_spike_readout import FirstSpikeReadout
from .layers.li import LI
from .layers.lif import LIF
from .layers.readout import Readout
from .layers.reduce_time import reduce_time
from .layers.repeat import Repeat
from .layers.spike_glm import SpikeGLM
from .layers.spiking_layer import SpikingLayer
from .layers.with_time import with_time
from .timing.benchmark import benchmark
from .timing.log import log_timings
from .timing.operators import operators
from .timing.profile import profile
from .training.evaluate import evaluate
from .training.fit import History, fit
from .training.glm import coupling_filters, sample_spikes
from .training.health import TrainingWarning
from .training.losses import first_spike_loss
from .training.recording import Energy, count_dropped, record
from .training.saving import load, save

__all__ = [
    "LI",
    "LIF",
    "Arctan",
    "DelayedSynapse",
    "Energy",
    "FirstSpikeReadout",
    "History",
    "JaxOps",
    "JaxWrapper",
    "Readout",
    "Repeat",
    "Sigmoid",
    "SpikeGLM",
    "SpikingLayer",
    "SuperSpike",
    "TrainingWarning",
    "Triangle",
    "benchmark",
    "bernoulli_log_likelihood",
    "core",
    "count_dropped",
    "coupling_filters",
    "data",
    "data_parallel",
    "evaluate",
    "first_spike_loss",
    "fit",
    "get_value",
    "jit",
    "load",
    "log_timings",
    "model_parallel",
    "operators",
    "profile",
    "record",
    "reduce_time",
    "sample_spikes",
    "save",
    "set_dt",
    "set_params",
    "set_value",
    "to_jax",
    "use_backend",
    "with_time",
]


def __getattr__(name: str) -> Any:
    if name in ("plot", "recipes"):  # imported on first use, since matplotlib is slow to load
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
