"""Format 2 of a layer: its factory and public arguments as plain data. Reading it runs no code."""

import inspect
from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any

import srsly
from thinc.api import Model, deserialize_attr, registry, serialize_attr

from .. import checks
from ..bridge.adapter import set_program
from ..bridge.models.structure import program_of
from ..core.neurons.surrogates import Arctan, Sigmoid, SuperSpike, Triangle
from ..core.signals.regularizing import Quantize
from ..core.synapses.base import Synapses
from ..layers.changing.weights import transform_weights
from ..programs.base import LayerProgram
from ..programs.glm import GLMProgram
from . import migration
from .arguments import Call, call_of

FORMAT = 2

_CLASSES: dict[str, Any] = {
    "Arctan": Arctan,
    "Quantize": Quantize,
    "Sigmoid": Sigmoid,
    "SuperSpike": SuperSpike,
    "Triangle": Triangle,
}


def describe_layer(layer: Model) -> dict[str, Any]:
    """Those of one of snnlayers' own layers, with what was changed after it was built."""
    program = program_of(layer)
    description = _encode(call_of(layer))
    if getattr(program, "transform", None) is not None:
        description["transform_weights"] = _encode(program.transform)
    if isinstance(program, GLMProgram):
        description["n_covariates"] = program.n_covariates
    return description


def build_layer(description: dict[str, Any], present: Model | None = None) -> Model:
    """A user's function is not stored, and is taken from the `present` layer."""
    call = {"factory": description["factory"], "arguments": description["arguments"]}
    layer = _decode(call, present and call_of(present))
    if transform := description.get("transform_weights"):
        transform_weights(layer, _decode(transform, present and program_of(present).transform))
    if count := description.get("n_covariates"):
        set_program(
            layer, replace(program_of(layer), n_covariates=checks.count("n_covariates", count))
        )
    return layer


def _factory(name: str) -> Callable[..., Model]:
    if not name.startswith("snnlayers.") or not registry.has("layers", name):
        raise ValueError(f"no installed package has the layer {name!r}")
    return registry.get("layers", name)


def _encode(value: Any) -> Any:
    if isinstance(value, Call):
        return {"factory": value.factory, "arguments": _encode_all(value.arguments)}
    if isinstance(value, dict):
        return {"mapping": _encode_all(value)}
    if isinstance(value, tuple | list):
        return [_encode(part) for part in value]
    if value is None or isinstance(value, bool | int | float | str):
        return value
    for name, kind in _CLASSES.items():
        if type(value) is kind:
            return {"class": name, "arguments": vars(value)}
    own = {"function": getattr(value, "__name__", type(value).__name__)}
    if isinstance(value, Synapses):
        return own | {"arguments": {f.name: _encode(getattr(value, f.name)) for f in fields(value)}}
    return own


def _encode_all(values: dict[str, Any]) -> dict[str, Any]:
    return {name: _encode(value) for name, value in values.items()}


def _decode(data: Any, present: Any) -> Any:
    match data:
        case {"factory": str(factory), "arguments": dict(arguments)}:
            known = present.arguments if isinstance(present, Call) else {}
            decoded = {name: _decode(value, known.get(name)) for name, value in arguments.items()}
            return _factory(factory)(**decoded)
        case {"class": str(name), "arguments": dict(arguments)}:
            return _CLASSES[checks.one_of("a stored class", name, _CLASSES)](**arguments)
        case {"function": name}:
            if _encode(present) != data:
                raise ValueError(
                    f"the checkpoint uses the function {name!r}, which a file cannot hold; "
                    "build the model with that function and use from_disk"
                )
            return present
        case {"mapping": dict(values)}:
            return values
    return data


@serialize_attr.register(LayerProgram)
def _serialize(_: Any, program: LayerProgram, name: str, layer: Model) -> bytes:
    if name != "program":
        raise TypeError("Thinc leaves out an attr that cannot be stored, such as a user's function")
    description = describe_layer(layer)
    for size in ("nO", "nI"):  # Thinc stores them, and they may still be unknown
        description["arguments"].pop(size, None)
    return srsly.msgpack_dumps({"snnlayers_format": FORMAT} | description)


@deserialize_attr.register(LayerProgram)
def _deserialize(present: LayerProgram, saved: bytes, name: str, layer: Model) -> LayerProgram:
    description = srsly.msgpack_loads(saved)
    version = description.get("snnlayers_format", 1)
    if version == 1:
        description = migration.layer_description(description)
    elif version != FORMAT:
        raise ValueError(
            f"the checkpoint has format {version!r}, and this snnlayers reads up to {FORMAT}"
        )
    if "nO" in inspect.signature(_factory(description["factory"])).parameters:
        description["arguments"]["nO"] = layer.maybe_get_dim("nO")
    stored = build_layer(description, layer)
    if type(program := program_of(stored)) is not type(present):
        raise ValueError(
            f"the checkpoint has {stored.name} where the model has another kind of layer"
        )
    set_program(layer, program)
    if version == 1:
        migration.convert_params_on_reading(layer)
    return program
