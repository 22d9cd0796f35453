"""A `LayerProgram` as a Thinc layer."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from thinc.api import Model

from .. import checks
from ..programs.base import LayerProgram
from ..programs.ensembles import DelayedSynapseProgram, NeuronProgram
from ..programs.layer import ModelProgram
from .batches.padding import Buckets
from .batches.sequences import Batch, unpack
from .lowering.lower import Lowering, lower, lowers
from .memory import check_room, hold
from .models.gradient_kinds import has_queue, inputs_of, refuse_spoilers
from .models.structure import program_of
from .routes.running import PLAIN, Route, run
from .routes.side_channel import CHANNEL
from .thinc_internals import being_called, forget_param
from .updates import attach_steps
from .values import check_settings, keep_present_values, write_value


def own_layer(
    factory: str,
    program: LayerProgram,
    *,
    init: Callable[..., None] | None = None,
    dims: dict[str, int | None] | None = None,
    fixed: dict[str, Any] | None = None,
) -> Model:
    """The layer for `program`. `fixed` holds fixed values, and where learned settings start."""
    model: Model = Model(
        factory,
        forward,
        init=None if init is None else partial(_initialize, init),
        dims={name: checks.optional_count(name, size) for name, size in (dims or {}).items()},
        params={name: None for name, kind in program.quantities.items() if kind.learned},
        attrs={
            "factory": f"snnlayers.{factory}.v1",
            "program": program,
            "fixed": {},
            "buckets": Buckets(),
        },
    )
    if model.ops.device_type != "cpu":
        raise ValueError(
            f"{factory} keeps NumPy arrays, and Thinc is set to a GPU. JAX finds a GPU by itself, "
            "so leave out Thinc's require_gpu() and prefer_gpu()"
        )
    attach_steps(model, program)
    for name, value in (fixed or {}).items():
        write_value(model, name, value)
    return model


def set_program(layer: Model, program: LayerProgram) -> None:
    """Give a layer other settings. What it no longer learns must not linger."""
    layer.attrs["program"] = program
    learned = {name for name, kind in program.quantities.items() if kind.learned}
    for stale in set(layer.param_names) - learned:
        forget_param(layer, stale)
    attach_steps(layer, program)


def check_gradient_kinds(model: Model) -> None:
    """Make sure that spike-time gradients come through the model right, or refuse it."""
    inputs = inputs_of(model)
    for layer, carried in inputs:
        if carried == "spike times" and has_queue(layer):
            take_spike_times(layer)
    refuse_spoilers(inputs)


def take_spike_times(layer: Model) -> None:
    """Give a `DelayedSynapse` that gradient. It then keeps its bias as it is."""
    program = program_of(layer)
    if isinstance(program, DelayedSynapseProgram) and not program.spike_time:
        bias = layer.get_param("b") if layer.has_param("b") else None
        set_program(layer, replace(program, gradient="spike_time"))
        if bias is not None:
            write_value(layer, "b", bias)


def _initialize(init: Callable[..., None], model: Model, X: Any = None, Y: Any = None) -> None:
    keep_present_values(model)
    init(model, X, Y)


def forward(model: Model, X: Any, is_train: bool, route: Route = PLAIN) -> tuple[Any, Callable]:
    batch = read_input(model, X)
    if is_train and getattr(program_of(model), "spike_time", False):
        check_gradient_kinds(being_called() or model)
    n_bytes = check_room(model, batch.data) if is_train else 0
    Y, backprop = run(
        lower(model, forward), batch, is_train, route, model.attrs["buckets"], CHANNEL.get()
    )
    if n_bytes:
        hold(backprop, model, n_bytes)
    return Y, backprop


@lowers(forward)
def _lower(layer: Model, lowering: Lowering) -> ModelProgram:
    return lowering.leaf(layer, program_of(layer), layer.maybe_get_dim("nI"))


def predict_alone(layer: Model, X: Any) -> Any:
    """A layer's output, past any timer or other wrapper."""
    return forward(layer, X, is_train=False)[0]


def read_input(model: Model, X: Any) -> Batch:
    batch = unpack(X)
    check_shape(model, batch.data.shape)
    return batch


def check_shape(model: Model, shape: tuple[int, ...]) -> None:
    """Check an input's rank and its width."""
    program = program_of(model)
    program.check_shape(model.name, shape, n_inputs := model.maybe_get_dim("nI"))
    if n_inputs is None and isinstance(program, NeuronProgram):
        check_settings(model, program.width(shape))
