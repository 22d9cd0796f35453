"""The names under which reports list a model's layers."""

from collections import Counter

from thinc.api import Model

from .. import checks
from ..bridge.models.structure import check_layer, stock_kind
from ..bridge.models.wrappers import unwrapped
from ..bridge.thinc_internals import forward_of
from .benchmark import label_of


def kind_of(layer: Model) -> str:
    """A layer's name, without those of its children that a combinator builds into its own."""
    if layer.layers and layer.layers[0].name in layer.name:
        return unwrapped(forward_of(layer)).__module__.rpartition(".")[2]
    return layer.name


def is_folded(layer: Model) -> bool:
    """Reports leave out the chains that `>>` nests, unless they have a name."""
    return stock_kind(layer) == "chain" and label_of(layer) is None


def name_layers(model: Model) -> dict[int, str]:
    """A distinct name for each layer's `id`: its `@` name or its kind, numbered if it repeats."""
    plain = {node.id: label_of(node) or kind_of(node) for node in model.walk(order="dfs_pre")}
    repeats, names = Counter(plain.values()), {}
    taken, seen = set(repeats), Counter[str]()
    for key, name in plain.items():
        names[key] = name
        while repeats[name] > 1 and names[key] in taken:
            seen[name] += 1
            names[key] = f"{name} #{seen[name]}"
        taken.add(names[key])
    return names


def find_layer(model: Model, name: str) -> Model:
    """The layer with this `@` name, or the name that `record` and `profile` give it."""
    names = name_layers(check_layer("model", model))
    checks.one_of("name", name, names.values())
    return next(node for node in model.walk() if names[node.id] == name)
