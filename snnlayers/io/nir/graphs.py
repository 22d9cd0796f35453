"""Reducing a NIR graph to a row of stages, each with the linear map that leads into it."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import nir
import numpy as np

from ...arrays import Host

_LINEAR = (nir.Affine, nir.Linear, nir.Scale, nir.Delay)


def refusal(name: str, node: Any, why: str) -> ValueError:
    return ValueError(f"the NIR node {name!r} ({type(node).__name__}) cannot be run: {why}")


@dataclass
class LinearMap:
    """A bias, and a matrix for each source and lag in steps. None is the identity."""

    terms: dict[tuple[str, int], Any] = field(default_factory=dict)
    bias: Any = 0.0

    @property
    def sources(self) -> set[str]:
        return {source for source, _ in self.terms}

    @property
    def width(self) -> int | None:
        """That of its output, if any matrix tells."""
        return next((len(matrix) for matrix in self.terms.values() if matrix is not None), None)

    def is_identity(self) -> bool:
        return [(lag, m is None) for (_, lag), m in self.terms.items()] == [(0, True)]

    def add(self, key: tuple[str, int], matrix: Any, width: int) -> None:
        if key in self.terms:
            matrix = dense(self.terms[key], width) + dense(matrix, width)
        self.terms[key] = matrix


def dense(matrix: Any, width: int) -> Host:
    return np.eye(width) if matrix is None else matrix


def stages(graph: nir.NIRGraph, dt: float) -> list[tuple[str, Any, LinearMap]]:
    """Each node that is not linear, from after the input to the output."""
    nodes, edges = flatten(graph)
    ends = [
        [key for key, node in nodes.items() if isinstance(node, kind)]
        for kind in (nir.Input, nir.Output)
    ]
    if [len(keys) for keys in ends] != [1, 1]:
        raise ValueError(
            f"the graph must have one input and one output; got {ends[0]} and {ends[1]}"
        )
    feeding, open_nodes = defaultdict(list), set()
    for source, target in edges:
        feeding[target].append(source)

    def into(name: str) -> LinearMap:
        total = LinearMap()
        for part in map(out_of, feeding[name]):
            total.bias = total.bias + part.bias
            for key, matrix in part.terms.items():
                total.add(key, matrix, total.width or part.width or _width(nodes[name]))
        return total

    @cache
    def out_of(name: str) -> LinearMap:
        node = nodes[name]
        if node is not None and not isinstance(node, _LINEAR):
            return LinearMap({(name, 0): None})
        if name in open_nodes:
            raise refusal(name, node, "it is on a cycle with no neuron")
        open_nodes.add(name)
        return into(name) if node is None else _through(name, node, into(name), dt)

    row: dict[str, LinearMap] = {}
    name = ends[1][0]
    while name != ends[0][0]:
        earlier = (incoming := into(name)).sources - {name}
        if len(earlier) != 1 or name in row:
            raise refusal(
                name, nodes[name], f"only chains are run, and it is fed by {sorted(earlier)}"
            )
        row[name], name = incoming, earlier.pop()
    return [(name, nodes[name], incoming) for name, incoming in reversed(row.items())]


def flatten(graph: nir.NIRGraph, prefix: str = "") -> tuple[dict[str, Any], list[tuple[str, str]]]:
    """Inline the subgraphs. Their inputs and outputs become None, which only passes signals on."""
    nodes, ports = {}, {}
    edges: list[tuple[str, str]] = []
    for key, node in graph.nodes.items():
        if not isinstance(node, nir.NIRGraph):
            nodes[prefix + key] = (
                None if prefix and isinstance(node, nir.Input | nir.Output) else node
            )
            continue
        if len(node.inputs) != 1 or len(node.outputs) != 1:
            raise refusal(prefix + key, node, "it must have one input and one output")
        inner_nodes, inner_edges = flatten(node, f"{prefix}{key}.")
        nodes, edges = nodes | inner_nodes, edges + inner_edges
        ports[key] = [f"{key}.{next(iter(side))}" for side in (node.outputs, node.inputs)]
    for edge in graph.edges:
        source, target = (
            prefix + ports.get(key, (key, key))[side] for side, key in enumerate(edge)
        )
        if missing := {source, target} - nodes.keys():
            raise ValueError(
                f"the graph has an edge to {missing.pop()!r}, which is not one of its nodes"
            )
        edges.append((source, target))
    return nodes, edges


def _width(node: Any) -> int:
    return int(np.prod(next(iter(getattr(node, "input_type", {0: 1}).values()))) or 1)


def _through(name: str, node: Any, before: LinearMap, dt: float) -> LinearMap:
    if len(node.input_type["input"]) != 1:
        raise refusal(name, node, "it must act on a flat signal")
    width, after = _width(node), LinearMap()
    bias = np.broadcast_to(before.bias, width)
    if not isinstance(node, nir.Delay):
        weight = np.diag(node.scale) if isinstance(node, nir.Scale) else node.weight
        weight = np.asarray(weight, np.float64)
        after.terms = {key: weight if m is None else weight @ m for key, m in before.terms.items()}
        after.bias = weight @ bias + np.asarray(getattr(node, "bias", 0), np.float64)
        return after

    steps = np.asarray(node.delay, np.float64) * 1000 / dt
    if not np.allclose(steps, np.rint(steps), rtol=1e-5, atol=1e-3) or (steps < 0).any():
        raise refusal(name, node, f"its delays are not whole steps of dt={dt:g} ms")
    steps = np.rint(steps).astype(int)
    if bias[steps > 0].any():
        raise refusal(name, node, "it delays a bias")
    after.bias = bias
    for (source, lag), matrix in before.terms.items():
        for k in np.unique(steps).tolist():
            part = matrix if (steps == k).all() else dense(matrix, width) * (steps == k)[:, None]
            after.add((source, lag + k), part, width)
    return after
