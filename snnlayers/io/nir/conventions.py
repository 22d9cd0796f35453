"""What each tool means by a NIR graph, as found by running its own importer and exporter."""

from dataclasses import dataclass

import numpy as np

from ...arrays import Host

TIE_MARGIN = 2.0**-21
"""NIR fires above the threshold, and we at it. This share of it, a few roundings, parts the two."""


@dataclass(frozen=True)
class Tool:
    title: str
    method: str
    """How it integrates: "exact" or "euler"."""
    step: float | None = None
    """What a step lasts in the graph's time constants, if not its real seconds."""
    fires_at_threshold: bool = False

    # What its importer can run.
    nodes: tuple[str, ...] | None = None
    reset: str = "zero"
    has_feedback: bool = True
    scales_input: bool = True
    """Whether a LIF lets in only the share of its input that it loses in a step."""
    has_one_threshold: bool = False
    has_image_neurons: bool = True

    def time_constant(self, steps: Host, step_seconds: float) -> Host:
        """The one under which it decays by `exp(-1 / steps)` in a step."""
        own = steps if self.method == "exact" else -1 / np.expm1(-1 / steps)
        return own * (self.step or step_seconds)


_EVERYWHERE = ("Input", "Output", "Affine", "Conv2d", "Flatten", "LIF")
TOOLS = {
    "nir": Tool("NIR", "exact"),
    "norse": Tool("Norse", "euler", nodes=(*_EVERYWHERE, "Linear", "CubaLIF", "IF", "SumPool2d")),
    "snntorch": Tool(
        "snnTorch",
        "euler",
        step=1e-4,
        nodes=(*_EVERYWHERE, "Linear", "CubaLIF", "AvgPool2d"),
        has_feedback=False,
        scales_input=False,
        has_one_threshold=True,
    ),
    "sinabs": Tool(
        "Sinabs",
        "exact",
        step=1.0,
        fires_at_threshold=True,
        nodes=(*_EVERYWHERE, "SumPool2d"),
        reset="multiple",
        has_image_neurons=False,
        has_feedback=False,
        scales_input=False,
    ),
}
