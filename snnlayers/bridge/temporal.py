"""Running a `Program` as a Thinc layer."""

from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any

import jax
import numpy as np
from thinc.api import Model

from .. import checks
from ..core.spike_times import tangent_of
from ..kernels.choice import tracing_neurons
from .compiled import Arrays, Compiled
from .discarding import is_discarded
from .host import Host
from .keeping import KEEPER, Visit, Wanted
from .memory import check_room, hold
from .padding import Buckets, Fitted
from .program import Program
from .quantities import Statistic
from .sequences import Batch, unpack
from .values import check_settings, frozen_names, keep_present_values, read_values, set_value

_SHAPES = {
    2: "(batch, features)",
    3: "(batch, time, features)",
    4: "(batch, channels, height, width)",
    5: "(batch, time, channels, height, width)",
}


def temporal_layer(
    factory: str,
    program: Program,
    *,
    init: Callable[..., None] | None = None,
    dims: dict[str, int | None] | None = None,
    fixed: dict[str, Any] | None = None,
) -> Model:
    """The layer for `program`. `fixed` holds fixed values, and where learned settings start."""
    quantities = program.quantities
    model: Model = Model(
        factory,
        forward,
        init=None if init is None else partial(_initialize, init),
        dims={name: checks.optional_count(name, size) for name, size in (dims or {}).items()},
        params={part: None for name, kind in quantities.items() for part in kind.param_names(name)},
        attrs={
            "factory": f"snnlayers.{factory}.v1",
            "program": program,
            "fixed": {},
            "buckets": Buckets(),
        },
    )
    for name, value in (fixed or {}).items():
        set_value(model, name, value)
    return model


def _initialize(init: Callable[..., None], model: Model, X: Any = None, Y: Any = None) -> None:
    keep_present_values(model)
    init(model, X, Y)


def forward(model: Model, X: Any, is_train: bool) -> tuple[Any, Callable]:
    program: Program = model.attrs["program"]
    batch, keeper = read_input(model, X), KEEPER.get()
    buckets = model.attrs["buckets"]
    fitted = Fitted(batch, buckets, is_train, is_discarded(model, X), pads_batch=keeper is None)
    program.check_values(batch.data)
    trained, fixed = read_params(model, is_train)
    key = draw_key([fixed]) if is_train else None
    n_bytes = check_room(model, fitted.x) if is_train else 0
    rest = fixed, fitted.row_lengths, key, None if keeper is None else keeper.recall(model, batch)
    if keeper is not None and keeper.is_stream:
        program = program.for_chunks()
    y, state, backward = _compile(program, keeper and keeper.wanted)(
        trained, fitted.x, rest, is_train=is_train, needs_dx=fitted.needs_dx
    )
    keep_statistics(model, state.pop("statistics", {}))
    if keeper is not None:
        keeper.visits.append(Visit(model, batch, fitted.unpadded(y), state))
    shape = y.shape

    def backprop(dY: Any) -> Any:
        program.check_differentiable(batch.data)
        gradients, dx = backward(fitted.gradient_in(model.name, dY, shape))
        add_gradients(model, gradients)
        return fitted.gradient_out(dx)

    if n_bytes:
        hold(backprop, model, n_bytes)
    return fitted.output(y), backprop


def add_gradients(layer: Model, gradients: Arrays) -> None:
    """Add to any layer's gradients. A frozen parameter gets none, so no optimizer visits it."""
    program, frozen = layer.attrs.get("program"), frozen_names(layer)
    for name, gradient in gradients.items():
        if name in frozen:
            continue
        if program is None:
            layer.inc_grad(name, gradient)  # type: ignore[arg-type]
        else:
            program.quantities[name].add_gradient(layer, name, gradient)


def keep_statistics(layer: Model, statistics: Arrays) -> None:
    for name, value in statistics.items():
        if name not in frozen_names(layer):
            layer.set_param(name, np.array(value))  # type: ignore[arg-type]


def read_input(model: Model, X: Any) -> Batch:
    batch = unpack(X)
    check_shape(model, batch.data.shape)
    return batch


def check_shape(model: Model, shape: tuple[int, ...]) -> None:
    """Check an input's rank and its width."""
    program = model.attrs["program"]
    ranks = program.ranks
    if len(shape) not in ranks:
        allowed = " or ".join(_SHAPES[rank] for rank in ranks)
        raise ValueError(f"{model.name}: the input must be {allowed}; got shape {shape}")
    width = program.width(shape)
    if model.has_dim("nI") and width != model.get_dim("nI"):
        raise ValueError(
            f"{model.name}: the input must have nI={model.get_dim('nI')} features; "
            f"got {width}, in shape {shape}"
        )
    if model.has_dim("nI") is None and "W" not in model.param_names:
        check_settings(model, width)


def read_params(layer: Model, is_train: bool) -> tuple[Arrays, Arrays]:
    """Any layer's values that get a gradient, and its others."""
    program = layer.attrs.get("program")
    if program is None:
        trained: Any = {name: layer.get_param(name) for name in layer.param_names}
        fixed = {}
    else:
        fixed, kinds = read_values(layer), program.quantities.items()
        trained = {
            k: fixed.pop(k) for k, kind in kinds if kind.learned and not isinstance(kind, Statistic)
        }
        if program.is_random:
            fixed["noise_key"] = _random_key()
    if is_train and (rate := layer.attrs.get("dropout_rate")):
        fixed["dropout_rate"] = np.asarray(checks.fraction("dropout_rate", rate), np.float32)
    if is_train and (penalty := layer.attrs.get("rate_penalty")):
        fixed["rate_penalty"] = np.asarray(penalty, np.float32)
    return trained, fixed


def draw_key(fixed: list[Arrays]) -> Any:
    """The key of a training call. Without dropout, it uses up none of the user's random numbers."""
    return _random_key() if any("dropout_rate" in one for one in fixed) else _idle_key()


@cache
def _idle_key() -> jax.Array:
    """It stays on the device, as sending even two numbers there takes several µs."""
    with jax.ensure_compile_time_eval():
        return jax.numpy.zeros(2, np.uint32)


def _random_key() -> Host:
    """NumPy's generator is what `fix_random_seed` seeds."""
    return np.random.randint(2**32, size=2, dtype=np.uint32)


@lru_cache(maxsize=256)
def _compile(program: Program, wanted: Wanted) -> Compiled:
    def run(trained: Any, x: Any, rest: Any) -> tuple[Any, Any]:
        fixed, lengths, key, state = rest
        with tracing_neurons(wanted == "traces"):
            y, state = program.run(trained | fixed, state, x, lengths, key)
        if (finished := program.finish(y)) is not y:
            y = jax.lax.stop_gradient(finished) + tangent_of(y)
        return y, state if wanted else {"statistics": state.get("statistics", {})}

    return Compiled(run)
