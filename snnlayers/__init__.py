"""Spiking neurons and delayed synapses as Thinc layers, computed by JAX."""

from importlib import import_module
from typing import Any

from . import core, data, encode
from .bridge.functional import set_params, to_jax
from .bridge.jit import jit
from .bridge.ops import JaxOps
from .bridge.sharding import data_parallel, model_parallel
from .bridge.values import get_value, set_value
from .bridge.wrapper import JaxWrapper
from .core.glm import bernoulli_log_likelihood
from .core.regularizing import Quantize
from .core.surrogates import Arctan, Sigmoid, SuperSpike, Triangle
from .exchange import from_nir, to_nir
from .kernels import use_backend
from .layers.adaptive_neurons import ALIF, AdLIF, Izhikevich
from .layers.combinators import add, concatenate
from .layers.conv2d import Conv2d
from .layers.delayed_synapse import DelayedSynapse
from .layers.encoders import DeltaEncoder, LatencyEncoder, PopulationEncoder, RateEncoder
from .layers.first_spike_readout import FirstSpikeReadout
from .layers.integrate_and_fire import IF
from .layers.li import LI
from .layers.lif import LIF
from .layers.neuron import Neuron
from .layers.pooling import AvgPool2d, Flatten, MaxPool2d, SumPool2d
from .layers.readout import Readout
from .layers.reduce_time import reduce_time
from .layers.repeat import Repeat
from .layers.spike_glm import SpikeGLM
from .layers.spiking_layer import SpikingLayer
from .layers.time_step import set_dt
from .layers.weighted import transform_weights
from .layers.with_time import with_time
from .timing.benchmark import benchmark
from .timing.log import log_timings
from .timing.operators import operators
from .timing.profile import profile
from .training.evaluate import evaluate
from .training.fit import fit
from .training.freezing import freeze, unfreeze
from .training.glm.fitting import standard_errors
from .training.glm.reading import coupling_filters, covariate_filters, sample_spikes
from .training.health import TrainingWarning
from .training.history import History
from .training.rates import LearnRates
from .training.recording import Energy, count_dropped, record
from .training.saving import load, save
from .training.spike_losses import count_loss, first_spike_loss, peak_loss, rate_loss
from .training.stream import Stream
from .training.tuning import add_rate_penalty, find_layer

__all__ = [
    "ALIF",
    "IF",
    "LI",
    "LIF",
    "AdLIF",
    "Arctan",
    "AvgPool2d",
    "Conv2d",
    "DelayedSynapse",
    "DeltaEncoder",
    "Energy",
    "FirstSpikeReadout",
    "Flatten",
    "History",
    "Izhikevich",
    "JaxOps",
    "JaxWrapper",
    "LatencyEncoder",
    "LearnRates",
    "MaxPool2d",
    "Neuron",
    "PopulationEncoder",
    "Quantize",
    "RateEncoder",
    "Readout",
    "Repeat",
    "Sigmoid",
    "SpikeGLM",
    "SpikingLayer",
    "Stream",
    "SumPool2d",
    "SuperSpike",
    "TrainingWarning",
    "Triangle",
    "add",
    "add_rate_penalty",
    "benchmark",
    "bernoulli_log_likelihood",
    "concatenate",
    "core",
    "count_dropped",
    "count_loss",
    "coupling_filters",
    "covariate_filters",
    "data",
    "data_parallel",
    "encode",
    "evaluate",
    "find_layer",
    "first_spike_loss",
    "fit",
    "freeze",
    "from_nir",
    "get_value",
    "jit",
    "load",
    "log_timings",
    "model_parallel",
    "operators",
    "peak_loss",
    "profile",
    "rate_loss",
    "record",
    "reduce_time",
    "sample_spikes",
    "save",
    "set_dt",
    "set_params",
    "set_value",
    "standard_errors",
    "to_jax",
    "to_nir",
    "transform_weights",
    "unfreeze",
    "use_backend",
    "with_time",
]


def __getattr__(name: str) -> Any:
    if name in ("plot", "recipes"):  # imported on first use, since matplotlib is slow to load
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
