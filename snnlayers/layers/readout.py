from typing import Any

from thinc.api import Model, registry

from .. import checks
from ..bridge.adapter import own_layer
from ..bridge.models.structure import program_of
from ..core.signals.reductions import REDUCTIONS
from ..programs.readouts import ReadoutProgram
from .initializing.synapses import infer_outputs, init_synapses, read_sample
from .neurons.building import init_settings

_DRIVE = 0.5

ONE_OUTPUT = (
    "a softmax over one output is always 1. For classes, give each an output, as in Readout(2). "
    'For regression, end on Linear(1) or Readout(1, normalize_outputs=False, reduce="mean")'
)


@registry.layers("snnlayers.Readout.v1")
def Readout(
    nO: int | None = None,
    nI: int | None = None,
    *,
    reduce: str | None = "auto",
    tau_mem: Any = 10.0,
    max_delay: float = 0.0,
    normalize_outputs: bool = True,
    dt: float = 1.0,
) -> Model:
    """Synapses and leaky integrators, reduced over time: (batch, time, nI) to (batch, nO).

        v = beta * v + (1 - beta) * x[t],   beta = exp(-dt / tau_mem),   x as in DelayedSynapse

    Like Thinc's `Softmax`, it returns probabilities, and its backprop takes the logits' gradient.

    Args:
        reduce: How voltages become logits. "softmax_sum" adds up each step's softmax, and
            "softmax_votes" also scales a sample of under 16 steps up to 16. The others are "mean",
            "sum", "max", "last", and None for every step. "auto" is "softmax_votes" or, without
            `normalize_outputs`, "mean".
        normalize_outputs: False returns the logits, in training too. Use it for regression.
    """
    if checks.one_of("reduce", reduce, ("auto", *REDUCTIONS, None)) == "auto":
        reduce = "softmax_votes" if normalize_outputs else "mean"
    program = ReadoutProgram(
        reduce=reduce,
        max_delay=max_delay,
        normalize_outputs=bool(normalize_outputs),
        dt=dt,
    )
    dims = {"nO": nO, "nI": nI}
    return own_layer("Readout", program, init=init, dims=dims, fixed={"tau_mem": tau_mem})


def init(model: Model, X: Any = None, Y: Any = None) -> None:
    sample = read_sample(model, X)
    infer_outputs(model, Y)
    # Not in the factory, which also builds the layers that a file is read into.
    if model.get_dim("nO") == 1 and program_of(model).has_softmax:
        raise ValueError(ONE_OUTPUT)
    init_synapses(model, sample, _DRIVE)
    init_settings(model)
