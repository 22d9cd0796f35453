"""A model's structure as plain data: a list of calls to factories in Thinc's layer registry."""

import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import entry_points
from typing import Any

import catalogue
from thinc.api import Model, registry

from ..bridge.models.structure import program_of
from ..bridge.models.wrappers import unwrapped
from ..bridge.thinc_internals import forward_of
from ..timing.benchmark import benchmark, label_of
from .descriptions import build_layer, describe_layer

Node = dict[str, Any]


def describe(model: Model) -> list[Node]:
    """One entry per layer, children first. A shared layer is listed once."""
    nodes = list(model.walk(order="dfs_post"))
    numbers = {node.id: number for number, node in enumerate(nodes)}
    factories = _imported_factories()
    return [
        (describe_layer(node) if program_of(node) else _find_call(node, factories))
        | {"layers": [numbers[child.id] for child in node.layers], "label": label_of(node)}
        for node in nodes
    ]


def build(description: list[Node]) -> Model:
    """The model that `describe` saw. Its checkpoint has the weights and the other settings."""
    built: list[Model] = []
    for node in description:
        layer = _call(node, [built[number] for number in node["layers"]])
        built.append(layer if node["label"] is None else benchmark(layer, node["label"]))
    return built[-1]


def _imported_factories() -> dict[str, Callable[..., Model]]:
    """The registry's own listing would import every installed plug-in, broken ones too."""
    factories = catalogue.Registry(("thinc", "layers")).get_all()
    for entry in entry_points(group="thinc_layers"):
        if entry.module in sys.modules and entry.name not in factories:
            with suppress(AttributeError):
                factories[entry.name] = entry.load()
    return factories


def _call(node: Node, children: list[Model]) -> Model:
    if not registry.has("layers", node["factory"]):
        raise ValueError(f"no installed package has the layer {node['factory']!r}")
    if node["factory"].startswith("snnlayers.") and not children:
        return build_layer(node)
    factory = registry.get("layers", node["factory"])
    # Some combinators would merge with a child of their own kind, but never with a stand-in.
    stand_ins: list[Model] = [
        Model("child", forward_of(child), dims=_dims(child)) for child in children
    ]
    layer = factory(*stand_ins, **node["arguments"])
    for stand_in, child in zip(stand_ins, children, strict=True):
        layer.replace_node(stand_in, child)
    return layer


def _find_call(layer: Model, factories: dict[str, Callable[..., Model]]) -> Node:
    """Layers do not remember their factory, so try those from the module of their `forward`."""
    forward = unwrapped(forward_of(layer))
    module = getattr(forward, "__module__", None)
    names = [name for name, factory in factories.items() if factory.__module__ == module]
    for name in [own] if (own := layer.attrs.get("factory")) else sorted(names):
        node = {"factory": name, "arguments": _arguments(factories[name], layer)}
        try:
            twin = _call(node, list(layer.layers))
        except (TypeError, ValueError):
            continue
        if forward_of(twin) is forward and twin.layers == layer.layers and _same_code(twin, layer):
            return node
    raise ValueError(
        f"save cannot rebuild the layer {layer.name!r} from a registered factory, and a saved "
        "model holds no code. Use model.to_disk(path), and from_disk on a model built the same way"
    )


def _arguments(factory: Callable[..., Model], layer: Model) -> dict[str, Any]:
    """The factory's arguments that the layer has a dimension or an attr named after."""
    known = layer.attrs | _dims(layer)
    return {
        name: known[name]
        for name in inspect.signature(factory).parameters
        if isinstance(known.get(name), bool | int | float | str | list)
    }


def _dims(layer: Model) -> dict[str, int | None]:
    return {name: layer.maybe_get_dim(name) for name in layer.dim_names}


def _same_code(twin: Model, layer: Model) -> bool:
    """A checkpoint silently drops attrs that are functions, so the factory must supply them."""
    functions = {name: value for name, value in layer.attrs.items() if callable(value)}
    return not layer.shims and all(twin.attrs.get(name) is f for name, f in functions.items())
