from functools import partial
from typing import Any

from thinc.api import Model, registry

from .. import checks
from ..bridge.adapter import own_layer
from ..bridge.models.structure import program_of
from ..core.neurons.leaky import LeakyIntegrator
from ..core.signals.reductions import REDUCTIONS
from ..programs.readouts import ReadoutProgram
from .initializing.standardizing import asks_for_scaling
from .initializing.synapses import (
    Initializer,
    checked_initializer,
    drawn_by,
    infer_outputs,
    init_synapses,
    read_sample,
)
from .neurons.building import Learning, Names, Ranges, init_settings, neuron_kind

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
    learn: Names = (),
    shared: Names = (),
    ranges: Ranges = None,
    draw: Names = (),
    bias: bool = True,
    init_W: Initializer = None,
    standardize: bool | None = None,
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
        learn, shared, ranges, draw: "tau_mem" trains it. As in `LIF`.
        bias, init_W, standardize: As in `DelayedSynapse`.
    """
    if checks.one_of("reduce", reduce, ("auto", *REDUCTIONS, None)) == "auto":
        reduce = "softmax_votes" if normalize_outputs else "mean"
    learning = Learning(learn, shared, ranges, draw)
    neuron, settings = neuron_kind(LeakyIntegrator(), {"tau_mem": tau_mem}, learning, dt)
    program = ReadoutProgram(
        neuron=neuron,
        bias=bool(bias),
        standardize=bool(standardize),
        reduce=reduce,
        max_delay=max_delay,
        normalize_outputs=bool(normalize_outputs),
        dt=dt,
    )
    dims = {"nO": nO, "nI": nI}
    start = partial(init, checked_initializer("init_W", init_W))
    model = own_layer("Readout", program, init=start, dims=dims, fixed=settings)
    model.attrs.update(asks_for_scaling(standardize))
    return model


def init(init_W: Initializer, model: Model, X: Any = None, Y: Any = None) -> None:
    sample = read_sample(model, X)
    infer_outputs(model, Y)
    # Not in the factory, which also builds the layers that a file is read into.
    if model.get_dim("nO") == 1 and program_of(model).has_softmax:
        raise ValueError(ONE_OUTPUT)
    with drawn_by(model, {"W": init_W}):
        init_synapses(model, X, sample, _DRIVE)
    init_settings(model)
