"""Exchange with other simulators and chips, through the Neuromorphic Intermediate Representation.

It needs the `nir` extra. NIR counts in seconds, and everything here in ms.
"""

from importlib.util import find_spec
from typing import Any

from thinc.api import Model

from .. import checks


def to_nir(model: Model, *, input_shape: Any = None, subtract_as_metadata: bool = False) -> Any:
    """A chain of layers as a `nir.NIRGraph` that spikes as the model does, or a refusal by name.

    A `Readout` goes out as its integrators, with its reduction as metadata.

    Args:
        input_shape: That of one step, needed if the model starts with images.
        subtract_as_metadata: NIR resets to zero. This lets `reset="subtract"` out as metadata,
            which `from_nir` honours and other programs do not.
    """
    _require_nir()
    from .writing import write

    return write(model, input_shape, subtract_as_metadata)


def from_nir(graph: Any, *, dt: float, method: str = "exact", reset: str | None = None) -> Model:
    """A `nir.NIRGraph` as a chain of layers, named after its nodes, or a refusal by name.

    Args:
        dt: The step in ms.
        method: "exact" decays by `exp(-dt / tau)` in a step, and "euler" by `1 - dt / tau`.
        reset: "zero" or "subtract". By default it is what the metadata says, or else "zero".
    """
    _require_nir()
    from .reading import Reader

    checks.one_of("method", method, ("exact", "euler"))
    checks.one_of("reset", reset, (None, "zero", "subtract"))
    return Reader(checks.positive("dt", dt), method, reset).read(graph)


def _require_nir() -> None:
    if find_spec("nir") is None:
        raise ModuleNotFoundError("NIR needs the nir package: pip install nir")
