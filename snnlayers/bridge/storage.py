"""Programs in checkpoints. They are written as plain data, and reading them runs no code."""

from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

import srsly
from thinc.api import Model, deserialize_attr, serialize_attr

from .. import core
from ..core.regularizing import Quantize
from .program import Program

Class = TypeVar("Class")

_STORABLE: dict[str, Any] = {}


def storable(cls: Class) -> Class:
    """Let checkpoints hold a dataclass. Its name and its fields become part of their format."""
    _STORABLE[cls.__name__] = cls  # type: ignore[attr-defined]
    return cls


for _name in core.__all__:  # the neurons' equations and the surrogates
    if is_dataclass(_class := getattr(core, _name)):
        storable(_class)
storable(Quantize)


def encode(value: Any) -> Any:
    if _STORABLE.get(type(value).__name__) is type(value):
        settings = {field.name: encode(getattr(value, field.name)) for field in fields(value)}
        return {"type": type(value).__name__, "settings": settings}
    if isinstance(value, tuple):
        return [encode(part) for part in value]
    if value is None or isinstance(value, bool | int | float | str):
        return value
    return {"function": getattr(value, "__name__", type(value).__name__)}


def decode(data: Any, current: Any) -> Any:
    """Rebuild a value. A user's function is not stored, and is taken from the `current` value."""
    if isinstance(data, list):
        return tuple(decode(part, None) for part in data)
    if not isinstance(data, dict):
        return data
    if "function" in data:
        if encode(current) != data:
            raise ValueError(
                f"the checkpoint uses the function {data['function']!r}, which a file cannot hold; "
                "build the model with that function and use from_disk"
            )
        return current
    if data["type"] not in _STORABLE:
        raise ValueError(f"the checkpoint holds {data['type']!r}, which this snnlayers lacks")
    saved = data["settings"].items()
    return _STORABLE[data["type"]](**{k: decode(v, getattr(current, k, None)) for k, v in saved})


@serialize_attr.register(Program)
def _serialize(_: Any, program: Program, name: str, model: Model) -> bytes:
    return srsly.msgpack_dumps(encode(program))


@deserialize_attr.register(Program)
def _deserialize(current: Program, saved: bytes, name: str, model: Model) -> Program:
    data = srsly.msgpack_loads(saved)
    if data["type"] != type(current).__name__:
        raise ValueError(
            f"the checkpoint has {data['type']} where the model has {type(current).__name__}"
        )
    program = decode(data, current)
    # What the saved layer does not train must not linger, or wait to be initialised.
    trained = {part for key, kind in program.quantities.items() for part in kind.param_names(key)}
    for stale in set(model.param_names) - trained:
        del model._has_params[stale]
    return program
