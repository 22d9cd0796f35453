from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from thinc.api import Model, registry

from .. import checks, core, kernels
from ..bridge.host import Host, as_numbers
from ..bridge.memory import check_size
from ..bridge.program import Program
from ..bridge.quantities import Delay, Quantity
from ..bridge.storage import storable
from ..bridge.temporal import read_input, temporal_layer
from ..bridge.values import start_value
from ..core.history import latest_steps
from ..core.types import Lengths, Params, State


@registry.layers("snnlayers.SpikeGLM.v1")
def SpikeGLM(
    nO: int | None = None, *, max_delay: float = 10.0, basis: Any = "lags", dt: float = 1.0
) -> Model:
    """A logistic model of spike trains: each cell's chance to fire, given all cells' past spikes.

        z[t, j] = b[j] + sum over i and lag >= 1 of  filter[j, i, lag] * s[t - lag, i]

    Spikes (batch, time, cells) give `sigmoid(z)`, and backprop takes the gradient of `z`. Train it
    with `fit(glm, (spikes, spikes))`. `evaluate` then gives the log-likelihood per cell and step.

    Args:
        max_delay: How far back the filters reach, in ms.
        basis: What a filter is made of. "lags" has a weight for every lag, a number that many
            raised cosines, and a (lags, k) array its columns; `W` is then (cells, cells, k).
            "delay" has one weight `W` and one learned `delay` for each pair of cells.
    """
    n_lags = round(checks.positive("max_delay", max_delay) / checks.positive("dt", dt))
    checks.fits_in_memory(
        f"a basis for {n_lags:,} lags", 16 * n_lags**2, "max_delay and dt are in ms"
    )
    if np.ndim(basis) == 2:
        columns = as_numbers(basis, "basis")
    elif isinstance(basis, str):
        checks.one_of("basis", basis, ("lags", "delay"))
        columns = np.eye(n_lags if basis == "lags" else 0)
    else:
        columns = raised_cosines(n_lags, checks.count("basis", basis))
    by_delay = isinstance(basis, str) and basis == "delay"
    longest = len(columns) * dt if np.ndim(basis) == 2 else max_delay
    program = GLMProgram(max_delay=float(longest), by_delay=by_delay, dt=float(dt))
    model = temporal_layer(
        "SpikeGLM", program, init=init, dims={"nO": nO, "nI": nO, "nL": None, "nK": None}
    )
    model.attrs["basis"] = Quantity(()).checked("basis", columns)
    return model


def raised_cosines(n_lags: int, n_bumps: int) -> Host:
    """Bumps on a logarithmic axis of lags, after Pillow and others (2008). They sum to 1."""
    if n_bumps > n_lags:
        raise ValueError(f"basis must be at most the number of lags, {n_lags}; got {n_bumps}")
    axis = np.log(np.arange(n_lags) + 2.0)
    places = (axis - axis[0]) / max(np.ptp(axis), 1e-9) * (n_bumps - 1)
    distance = np.abs(places[:, None] - np.arange(n_bumps)).clip(0, 1)
    return (1 + np.cos(np.pi * distance)) / 2


@storable
@dataclass(frozen=True, kw_only=True)
class GLMProgram(Program):
    max_delay: float
    by_delay: bool
    dt: float

    def __post_init__(self) -> None:
        if self.max_delay < self.dt:
            raise ValueError(f"max_delay must be at least dt={self.dt:g}; got {self.max_delay:g}")

    def describe_quantities(self) -> dict[str, Quantity]:
        if self.by_delay:
            delay = Delay(("nO", "nI"), True, self.dt, self.max_delay, self.dt)
            return {"W": Quantity(("nO", "nI")), "b": Quantity(("nO",)), "delay": delay}
        basis = Quantity(("nL", "nK"), learned=False)
        return {"W": Quantity(("nO", "nI", "nK")), "b": Quantity(("nO",)), "basis": basis}

    def init_state(self, params: Params, x: Array) -> State:
        return {"past": x[:, :0]}

    def apply(
        self, params: Params, state: State, x: Array, lengths: Lengths, key: Array | None
    ) -> tuple[Array, State]:
        if self.by_delay:
            return kernels.simulate(
                core.Circuit(None, self.max_delay, self.dt), params, state, x, lengths
            )
        basis, past, n_steps = params["basis"], state["past"], x.shape[1]
        known = jnp.pad(
            jnp.concatenate([past, x], axis=1), ((0, 0), (len(basis) - past.shape[1], 0), (0, 0))
        )
        lagged = jnp.stack(
            [known[:, k : k + n_steps] for k in reversed(range(len(basis)))], axis=-1
        )
        features = jnp.matmul(lagged.astype(basis.dtype), basis, precision="highest")
        synapses = {"W": params["W"].reshape(len(params["W"]), -1), "b": params["b"]}
        flat = features.reshape(*x.shape[:2], synapses["W"].shape[1])
        logits, _ = kernels.simulate(core.Circuit(), synapses, {}, flat, lengths)
        return logits, {"past": latest_steps(past, x, lengths, len(basis))}

    def finish(self, y: Array) -> Array:
        return jax.nn.sigmoid(y)


def init(model: Model, X: Any = None, Y: Any = None) -> None:
    """It starts with no coupling, and each cell at its mean rate."""
    program, rates = model.attrs["program"], 0.05
    if X is not None:
        batch = read_input(model, X)
        rows = batch.valid_rows(batch.data)
        rates = (rows.clip(0, 1).sum(axis=0, dtype=np.float64) + 0.5) / (len(rows) + 1)
        model.set_dim("nI", rows.shape[1])
    if not model.has_dim("nI"):
        raise ValueError("SpikeGLM needs the number of cells nO, or a sample X to infer it from")
    model.set_dim("nO", model.get_dim("nI"))
    if program.by_delay:
        start_value(model, "delay", (program.dt + program.max_delay) / 2)
    else:
        for dim, size in zip(("nL", "nK"), model.attrs["basis"].shape, strict=True):
            model.set_dim(dim, size)
        start_value(model, "basis", model.attrs["basis"])
    check_size(model)
    start_value(model, "W", 0)
    start_value(model, "b", np.log(rates / (1 - rates)))
