"""Reading format 1, which held the names of classes and fields, and values in training's units.

All that the package knows of that format is here.
"""

from functools import partial
from typing import Any

from thinc.api import Model

from .. import checks
from ..arrays import Host
from ..bridge.models.structure import program_of
from ..bridge.thinc_internals import convert_next_params
from ..core.neurons.base import THRESHOLD, time_constant
from ..core.quantities import Bounded, Quantity
from ..core.types import Values

_FACTORIES = {
    "ConvProgram": "Conv2d",
    "DelayedSynapseProgram": "DelayedSynapse",
    "DeltaProgram": "DeltaEncoder",
    "FirstSpikeProgram": "FirstSpikeReadout",
    "FlattenProgram": "Flatten",
    "GLMProgram": "SpikeGLM",
    "LatencyProgram": "LatencyEncoder",
    "PopulationProgram": "PopulationEncoder",
    "RateProgram": "RateEncoder",
    "ReadoutProgram": "Readout",
    "ReduceProgram": "reduce_time",
    "RepeatProgram": "Repeat",
    "SpikingProgram": "SpikingLayer",
}
_NEURONS = {
    "AdaptiveCurrent": "AdLIF",
    "AdaptiveThreshold": "ALIF",
    "LeakyIntegrateAndFire": "LIF",
    "LeakyIntegrator": "LI",
    "QuadraticRecovery": "Izhikevich",
    "TimedIntegrateAndFire": "LIF",
    "UserDynamics": "Neuron",
}
_RENAMED = {"delay_rec_range": "recurrent_delay", "size": "kernel_size"}
_NOT_FOR_READOUTS = ("per", "learn_delays", "masked", "queue")


def layer_description(old: dict[str, Any]) -> dict[str, Any]:
    """Format 2 of a layer. Its settings get stand-ins, as the file has their values apart."""
    kind, fields = old["type"], {_RENAMED.get(k, k): _value(v) for k, v in old["settings"].items()}
    if kind == "NeuronProgram":
        return _neuron(old["settings"]["neuron"]["settings"], fields["dt"])
    if kind == "PoolProgram":
        return _call(f"{fields.pop('how')}Pool2d", fields)
    factory = _FACTORIES[checks.one_of("a stored kind of layer", kind, _FACTORIES)]
    changes = {
        "transform_weights": fields.pop("transform", None),
        "n_covariates": fields.pop("n_covariates", 0),
    }
    if factory in ("Readout", "FirstSpikeReadout"):
        fields = {name: value for name, value in fields.items() if name not in _NOT_FOR_READOUTS}
    if fields.pop("masked", False):
        fields["mask"] = 1
    if fields.pop("masked_rec", False) and fields["recurrent"]:
        fields["recurrent_mask"] = 1
    if factory == "SpikingLayer":
        fields["neuron"] = _neuron(old["settings"]["neuron"]["settings"], fields["dt"])
    if factory == "SpikeGLM":
        fields["basis"] = "delay" if fields.pop("by_delay") else "lags"
    return _call(factory, fields) | changes


def _neuron(old: dict[str, Any], dt: float) -> dict[str, Any]:
    kind, learn = old["dynamics"]["type"], old["learn"]
    factory = _NEURONS[checks.one_of("a stored kind of neuron", kind, _NEURONS)]
    arguments = {name: _value(value) for name, value in old["dynamics"]["settings"].items()}
    settings = {name: 1.0 if name == "threshold" else max(dt, 1.0) for name in old["settings"]}
    if factory == "Neuron":  # a learned setting had its range from its name
        kinds = {name: time_constant(dt) for name in learn if name.startswith("tau")}
        kinds |= {name: THRESHOLD for name in learn if name == "threshold"}
        ranges = {name: [kind.low, kind.high] for name, kind in kinds.items()}
        arguments["step"] = arguments.pop("function")
        del arguments["names"]
        arguments |= {"settings": {"mapping": settings}, "ranges": {"mapping": ranges}}
    elif factory != "Izhikevich":
        arguments |= settings
    if kind == "TimedIntegrateAndFire":
        arguments["gradient"] = "spike_time"
    if factory == "LIF" and "tau_mem" not in settings:
        factory = "IF"
    return _call(factory, arguments | {"learn": learn, "dt": dt})


def _call(factory: str, arguments: dict[str, Any]) -> dict[str, Any]:
    return {"factory": f"snnlayers.{factory}.v1", "arguments": arguments}


def _value(old: Any) -> Any:
    """The surrogates and `Quantize` had their public names already."""
    match old:
        case {"type": name, "settings": settings}:
            return {"class": name, "arguments": settings}
    return old


def convert_params_on_reading(layer: Model) -> None:
    """Thinc is about to read the layer's parameters from a file of format 1."""
    kinds = _converted_kinds(layer)
    anchors = [f"{name}_anchor" for name, kind in kinds.items() if isinstance(kind, Bounded)]
    convert_next_params(layer, {*kinds, *anchors}, partial(_in_users_units, layer))


def _in_users_units(layer: Model, old: Values) -> Values:
    """A bounded value was an anchor and the optimizer's latest move. A bias was in its units."""
    values = dict(old)
    for name, kind in _converted_kinds(layer).items():
        anchor = values.pop(f"{name}_anchor", None)
        if values[name] is not None:
            values[name] = kind.after_step(anchor, values[name])
    return values


def _converted_kinds(layer: Model) -> dict[str, Quantity]:
    kinds = program_of(layer).quantities if program_of(layer) else {}
    return {name: kind for name, kind in kinds.items() if kind.has_own_step}


def checkpoint_state(old: dict[str, Any], stored: Model) -> dict[str, Any]:
    """Format 2 of a checkpoint of `fit`, given the model that it holds.

    It had no origin, and no settings or schedules of the optimizer. The caller adds its facts.
    """
    layers, (rank, best) = list(stored.walk()), old["best"]
    best = [_in_users_units(layer, params) for layer, params in zip(layers, best, strict=False)]

    def average(number: int, name: str, old_average: Host) -> Any:
        kind = _converted_kinds(layers[number]).get(name)
        if isinstance(kind, Bounded):  # only its moves were averaged
            return layers[number].get_param(name)
        return old_average if kind is None else kind.after_step(None, old_average)

    averages = [[*entry[:2], average(*entry)] for entry in old["optimizer"].get("averages", ())]
    absent: dict[str, Any] = {"origin": None, "optimizer_settings": {}, "schedules": {}}
    optimizer = old["optimizer"] | {"averages": averages}
    converted = {"model": stored.to_bytes(), "best": [rank, best], "optimizer": optimizer}
    return absent | old | converted


def comparable_facts(facts: dict[str, str]) -> dict[str, str]:
    """Without those that have another default now, and that a model takes over from the file."""
    return {
        name: fact
        for name, fact in facts.items()
        if fact != "softmax_sum" and not name.startswith("ranges ")
    }
