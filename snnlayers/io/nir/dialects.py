"""Deciding how to read a graph's numbers, from who wrote it."""

from dataclasses import dataclass
from typing import Any

import nir
import numpy as np

from ... import checks
from .conventions import TIE_MARGIN, TOOLS
from .graphs import flatten

_SAY_THE_SOURCE = 'Give source="norse", "snntorch" or "sinabs", or "nir" to read it as it stands'
_FEWEST_STEPS = 0.1


@dataclass(frozen=True)
class Dialect:
    dt: float
    step: float
    """What a step lasts in the graph's time constants."""
    method: str
    reset: str | None
    usual_reset: str
    margin: float
    has_current_jumps: bool
    """Whether input adds to a synaptic current unscaled, whatever `w_in` says."""
    is_ours: bool
    """Whether `to_nir` wrote it, which keeps a layer's weights and scales its threshold."""


def dialect_of(
    graph: nir.NIRGraph, dt: float | None, source: str | None, method: str | None, reset: str | None
) -> Dialect:
    checks.one_of("source", source, (None, *TOOLS))
    checks.one_of("method", method, (None, "exact", "euler"))
    checks.one_of("reset", reset, (None, "zero", "subtract", "delayed", "zero_delayed", "multiple"))
    metadata = graph.metadata or {}
    if dt is None and "dt" not in metadata:
        raise ValueError("from_nir needs dt, the step in ms, which this graph does not state")
    dt = checks.positive("dt", round(1000 * float(metadata["dt"]), 12) if dt is None else dt)
    target = metadata.get("target") if "dt" in metadata else None
    if target is not None and source not in (None, "nir", target):
        raise ValueError(f"to_nir wrote this graph for {target!r}; leave out source")
    tool = TOOLS[checks.one_of("the graph's target", target or source or "nir", TOOLS)]
    is_norses = source == "norse" and target is None
    if source == "snntorch" and target is None and reset is None:
        raise ValueError(
            'snnTorch does not export its reset. Give reset="delayed" for its default neurons, '
            'or "zero_delayed" for reset_mechanism="zero". With reset_delay=False, give '
            '"subtract" or "zero"'
        )
    # Norse's exporter multiplies every time constant by the step.
    step = tool.step or (dt / 1000) ** (2 if is_norses else 1)
    if source is None and not np.isclose(metadata.get("dt", 0), dt / 1000, atol=0):
        _check_is_plausible(graph, dt, tool.step is None)
    has_margin = not tool.fires_at_threshold and (target is not None or "dt" not in metadata)
    margin = TIE_MARGIN if has_margin else 0.0
    method = method or tool.method
    return Dialect(dt, step, method, reset, tool.reset, margin, is_norses, target is not None)


def _check_is_plausible(graph: nir.NIRGraph, dt: float, is_in_seconds: bool) -> None:
    leaky = [node for node in flatten(graph)[0].values() if _time_constant(node) is not None]
    if not leaky or not is_in_seconds:
        return
    ms = 1000 * np.concatenate([np.ravel(_time_constant(node)) for node in leaky])
    # Steps of a few µs are rare, and those of 0.001 or 0.0001 ms are nearly always seconds.
    if ms.min() / dt > (1000 if dt <= 0.002 else 5000 if dt < 0.05 else np.inf) * (1 - 1e-6):
        raise ValueError(
            f"dt={dt:g} is in ms, and the graph's shortest time constant is {ms.min():g} ms. If it "
            f'is meant as seconds, give dt={1000 * dt:g}; source="nir" takes it as it is'
        )
    if 0 < ms.max() / dt < _FEWEST_STEPS:
        raise ValueError(
            f"read in seconds, the graph's longest time constant is {ms.max():g} ms, and a step "
            f"is dt={dt:g} ms. {_SAY_THE_SOURCE}"
        )
    step = TOOLS["snntorch"].step or 0
    is_like_snntorchs = all(np.allclose(_time_constant(n) / step, n.r) for n in leaky)
    if is_like_snntorchs and "dt" not in graph.metadata and not np.isclose(dt / 1000, step):
        raise ValueError(
            f"the graph is scaled for snnTorch's fixed step of 0.1 ms, and dt={dt:g}. "
            + _SAY_THE_SOURCE
        )


def _time_constant(node: Any) -> Any:
    tau = getattr(node, "tau_mem", getattr(node, "tau", None))
    return None if tau is None else np.asarray(tau, float)
