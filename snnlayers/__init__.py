"""Spiking neurons and delayed synapses as Thinc layers, computed by JAX."""

from importlib import import_module
from typing import Any

from . import core, data, encode
from .analysis.glm import coupling_filters, covariate_filters, sample_spikes
from .analysis.recording import Energy, count_dropped, record
from .analysis.stream import Stream
from .analysis.summary import show_models_in_notebooks, summary
from .bridge.ops import JaxOps
from .bridge.routes.functional import set_params, to_jax
from .bridge.routes.jit import jit
from .bridge.routes.sharding import data_parallel, model_parallel
from .bridge.values import get_value, set_value
from .core.neurons.surrogates import Arctan, Sigmoid, SuperSpike, Triangle
from .core.signals.glm import bernoulli_log_likelihood
from .core.signals.regularizing import Quantize
from .io.nir import from_nir, to_nir
from .io.saving import load, save
from .kernels import use_backend
from .layers.changing.delay_width import set_delay_width
from .layers.changing.freezing import freeze, unfreeze
from .layers.changing.penalties import add_rate_penalty
from .layers.changing.time_step import set_dt
from .layers.changing.weights import transform_weights
from .layers.conv2d import Conv2d
from .layers.delayed_synapse import DelayedSynapse
from .layers.encoders import DeltaEncoder, LatencyEncoder, PopulationEncoder, RateEncoder
from .layers.first_spike_readout import FirstSpikeReadout
from .layers.initializing.orthogonal import orthogonal_init
from .layers.jax_wrapper import JaxWrapper
from .layers.neurons.adaptive import ALIF, AdLIF, Izhikevich
from .layers.neurons.integrate_and_fire import IF
from .layers.neurons.li import LI
from .layers.neurons.lif import LIF
from .layers.neurons.own import Neuron
from .layers.readout import Readout
from .layers.shaping.combinators import add, concatenate
from .layers.shaping.pad_time import PadTime
from .layers.shaping.pooling import AvgPool2d, Flatten, MaxPool2d, SumPool2d
from .layers.shaping.reduce_time import reduce_time
from .layers.shaping.repeat import Repeat
from .layers.shaping.with_time import with_time
from .layers.spike_glm import SpikeGLM
from .layers.spiking_layer import SpikingLayer
from .profiling.comparing import Slowdown, compare
from .profiling.profile import profile
from .profiling.report import Report
from .timing.benchmark import benchmark
from .timing.log import log_timings
from .timing.names import find_layer
from .timing.operators import operators
from .training.evaluate import confusion_matrix, evaluate
from .training.fit import fit
from .training.glm.fitting import standard_errors
from .training.health import TrainingWarning
from .training.history import History
from .training.rates import LearnRates
from .training.tasks.spike_losses import (
    count_loss,
    first_spike_loss,
    peak_loss,
    rate_loss,
    van_rossum_loss,
)
from .training.trainer import Trainer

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
    "PadTime",
    "PopulationEncoder",
    "Quantize",
    "RateEncoder",
    "Readout",
    "Repeat",
    "Report",
    "Sigmoid",
    "Slowdown",
    "SpikeGLM",
    "SpikingLayer",
    "Stream",
    "SumPool2d",
    "SuperSpike",
    "Trainer",
    "TrainingWarning",
    "Triangle",
    "add",
    "add_rate_penalty",
    "benchmark",
    "bernoulli_log_likelihood",
    "compare",
    "concatenate",
    "confusion_matrix",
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
    "orthogonal_init",
    "peak_loss",
    "profile",
    "rate_loss",
    "record",
    "reduce_time",
    "sample_spikes",
    "save",
    "set_delay_width",
    "set_dt",
    "set_params",
    "set_value",
    "standard_errors",
    "summary",
    "to_jax",
    "to_nir",
    "transform_weights",
    "unfreeze",
    "use_backend",
    "van_rossum_loss",
    "with_time",
]

show_models_in_notebooks()


def __getattr__(name: str) -> Any:
    if name in ("plot", "recipes"):  # imported on first use, since matplotlib is slow to load
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
