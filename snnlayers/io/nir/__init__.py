"""Exchange with other simulators and chips, through the Neuromorphic Intermediate Representation.

It needs the `nir` extra. NIR counts in seconds, and everything here in ms.
"""

from importlib.util import find_spec
from os import PathLike
from typing import Any

from thinc.api import Model

from ... import checks
from .conventions import TOOLS


def to_nir(
    model: Model,
    *,
    target: str = "nir",
    input_shape: Any = None,
    subtract_as_metadata: bool = False,
) -> Any:
    """A chain of layers as a `nir.NIRGraph` that spikes as the model does, or a refusal by name.

    A `Readout` goes out as its integrators, with its reduction as metadata.

    Args:
        target: "norse", "snntorch" or "sinabs" writes the graph as that tool's importer reads it,
            and refuses what it cannot run. "nir" follows NIR's own equations.
        input_shape: That of one step, needed if the model starts with images.
        subtract_as_metadata: NIR resets to zero. This lets another reset out as metadata, for
            `from_nir`. No other target reads that.
    """
    _require_nir()
    from .writing import write

    if checks.one_of("target", target, TOOLS) != "nir" and subtract_as_metadata:
        raise ValueError(f"{TOOLS[target].title} reads no metadata; leave out subtract_as_metadata")
    return write(model, target, input_shape, subtract_as_metadata)


def from_nir(
    graph: Any,
    *,
    dt: float | None = None,
    source: str | None = None,
    method: str | None = None,
    reset: str | None = None,
) -> Model:
    """A NIR graph or file as a chain of layers, named after its nodes, or a refusal by name.

    Args:
        dt: The step in ms. A graph from `to_nir` knows its own.
        source: "norse", "snntorch" or "sinabs" for a graph from that tool's exporter, or "nir" for
            NIR's own equations. If it is left out they are used too, unless the graph looks
            otherwise.
        method: "exact" decays by `exp(-dt / tau)` in a step, and "euler" by `1 - dt / tau`. By
            default it is the source's.
        reset: As in `LIF`, or "zero_delayed" for snnTorch's reset to zero at the next step. By
            default it is the metadata's, or else the source's.
    """
    _require_nir()
    import nir

    from .dialects import dialect_of
    from .reading import Reader

    if isinstance(graph, str | PathLike):
        graph = nir.read(graph, type_check=False)  # several exporters write types that fail it
    if not isinstance(graph, nir.NIRGraph):
        raise TypeError(f"graph must be a nir.NIRGraph, as nir.read gives; got {graph!r}")
    return Reader(dialect_of(graph, dt, source, method, reset)).read(graph)


def _require_nir() -> None:
    if find_spec("nir") is None:
        raise ModuleNotFoundError("NIR needs the nir package: pip install nir")
