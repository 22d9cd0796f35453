"""Moving a model to another time step."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from thinc.api import Model

from ... import checks, core
from ...arrays import Host
from ...bridge.adapter import set_program
from ...bridge.models.structure import chains_in, check_layer, program_of
from ...bridge.updates import framework_shims
from ...bridge.values import bin_width_of, get_value, stored_value, write_value
from ...core.quantities import Offset
from ...programs.ensembles import NeuronProgram
from ...programs.glm import GLMProgram
from ...programs.readouts import ReadoutProgram
from ...programs.spiking import SpikingProgram

_BIASES = ("b", "running_mean", "norm_shift")


def set_dt(model: Model, dt: float) -> Model:
    """Give every layer the step `dt`, for spikes in bins of that many ms.

    Times stay as they are in ms, a spike has the same effect, and so has a bias: as it is input at
    each step, it is rescaled. If something could not keep its meaning, nothing is changed and the
    error names it.
    """
    dt = checks.positive("dt", dt)
    nodes = list(check_layer("model", model).walk())
    layers = [node for node in nodes if hasattr(program_of(node), "dt")]
    before = [program_of(layer).dt for layer in layers]
    if all(step == dt for step in before):
        return model
    programs = [replace(program_of(layer), dt=dt) for layer in layers]  # any may refuse
    for layer, program in zip(layers, programs, strict=True):
        _check_ranges(layer, program)
    receivers = _receivers(model)
    _check_meaning(nodes, receivers)

    factors = {node: _factors(node, receivers.get(node), before[0], dt) for node in nodes}
    values = {
        node: {name: stored_value(node, name) * by for name, by in own.items() if _has(node, name)}
        for node, own in factors.items()
    }
    for layer, program in zip(layers, programs, strict=True):
        set_program(layer, program)
    for node in nodes:
        for name, value in values[node].items():
            write_value(node, name, value)
        given = node.attrs.get("given", {})
        for name in given.keys() & factors[node].keys():
            given[name] = _scaled(node, given[name], factors[node][name])
    _rebin(model, dt / before[0])
    return model


def _check_ranges(layer: Model, program: Any) -> None:
    if isinstance(program, GLMProgram) and program != program_of(layer):
        raise ValueError("set_dt cannot change the bins of a SpikeGLM; build it with its dt")
    for name, kind in program.quantities.items():
        if isinstance(kind, Offset):
            try:
                kind.checked(name, get_value(layer, name))
                kind.checked(name, layer.attrs["fixed"][name])
            except ValueError as error:
                raise ValueError(f"{layer.name} cannot take dt={program.dt:g}: {error}") from None


def _check_meaning(nodes: list[Model], receivers: dict[Model, Model]) -> None:
    """Biases are zero until they are trained or set, and until then there is nothing to keep."""
    if not any(_has(node, "b") and stored_value(node, "b").any() for node in nodes):
        return
    for node in nodes:
        program = program_of(node)
        dynamics = getattr(getattr(program, "neuron", None), "dynamics", None)
        if program is None and (node.param_names or framework_shims(node)):
            why = "does not know the step"
        elif getattr(program, "n_steps", None):
            why = "counts its time in steps"
        elif type(dynamics) is core.LeakyIntegrator and _feeds_weights(node, receivers):
            why = "sends voltages, and not spikes, to the next layer"
        elif isinstance(dynamics, core.UserDynamics) or _has_own_synapses(program):
            why = "has equations of your own"
        else:
            continue
        raise ValueError(
            f"set_dt cannot keep what this model computes, as {node.name!r} {why}. "
            "Choose dt before you train it or set a bias"
        )


def _has_own_synapses(program: Any) -> bool:
    return isinstance(program, SpikingProgram) and bool(
        program.own_synapses or program.own_feedback
    )


def _feeds_weights(layer: Model, receivers: dict[Model, Model]) -> bool:
    return layer in receivers and "W" in receivers[layer].param_names


def _receivers(model: Model) -> dict[Model, Model]:
    """For each layer in a chain, the one that follows it."""
    return {layer: after for row in chains_in(model) for layer, after in pairwise(row)}


def _factors(layer: Model, receiver: Model | None, before: float, dt: float) -> dict[str, Host]:
    """What the layer's values must be multiplied by."""
    program = program_of(layer)
    if program is None or "b" not in program.quantities:
        return {}
    before, neurons = getattr(program, "dt", before), layer
    if getattr(program, "neuron", None) is None:
        if receiver is None or not isinstance(program_of(receiver), NeuronProgram):
            return {"b": np.float32(dt / before)}  # type: ignore[dict-item]
        neurons = receiver
    steady = _steady_gain(neurons, before) / _steady_gain(neurons, dt)
    if steady.ndim and len(steady) != layer.maybe_get_dim("nO"):  # a neuron for each pixel
        steady = steady.mean()
    by_row = steady[:, None] if steady.ndim else steady
    if isinstance(program, ReadoutProgram):  # it divides all its input by that gain
        return {"b": np.ones(()), "W": 1 / by_row}
    factors = {name: steady for name in _BIASES if name in program.quantities}
    neuron = program_of(neurons).neuron
    if isinstance(neuron.dynamics, core.QuadraticRecovery):  # its input is a current
        weights = program.quantities.keys() & {"W", "W_rec"}
        return dict.fromkeys(factors, np.ones(())) | dict.fromkeys(weights, 1 / steady)
    return factors


def _steady_gain(layer: Model, dt: float) -> Host:
    """The voltage that an input of 1 at every step leads to or, without a leak, adds in a ms."""
    settings = program_of(layer).neuron.settings
    gain = np.asarray(1 / dt)
    if "tau_mem" in settings:
        gain = -1 / np.expm1(-dt / get_value(layer, "tau_mem").astype(float))
    if "tau_syn" in settings:
        gain = gain * -dt / np.expm1(-dt / get_value(layer, "tau_syn").astype(float))
    return np.asarray(gain)


def _scaled(layer: Model, value: Host, by: Host) -> Host:
    """A given value may be a scalar, and stays one where it can."""
    scaled = np.asarray(value * (by if np.ptp(by) else np.mean(by)), np.float32)
    if scaled.ndim < 2 or scaled.shape == value.shape:
        return scaled
    return np.repeat(scaled, layer.maybe_get_dim("nI") or 1, axis=1)


def _has(layer: Model, name: str) -> bool:
    is_fixed = program_of(layer) is not None and layer.attrs["fixed"].get(name) is not None
    return is_fixed or bool(layer.has_param(name))


def _rebin(model: Model, factor: float) -> None:
    """The data's bins change with the step."""
    for node in model.walk():
        if "inputs" in node.attrs and bin_width_of(node):
            inputs = node.attrs["inputs"] = dict(node.attrs["inputs"])
            if "bin_width" in inputs:
                inputs["bin_width"] *= factor
            if isinstance(inputs.get("n_steps"), int):
                inputs["n_steps"] = max(1, round(inputs["n_steps"] / factor))
