"""What a `SpikeGLM` computes."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from .. import core, kernels
from ..bridge.program import Program
from ..bridge.quantities import Delay, Quantity
from ..bridge.storage import storable
from ..core.history import latest_steps
from ..core.limits import check_fits
from ..core.types import Lengths, Params, State


@storable
@dataclass(frozen=True, kw_only=True)
class GLMProgram(Program):
    ranks: ClassVar[tuple[int, ...]] = (2, 3)
    max_delay: float
    by_delay: bool
    dt: float
    family: str = "bernoulli"
    n_covariates: int = 0
    ridge: float = 0.0
    lasso: float = 0.0

    def __post_init__(self) -> None:
        if self.max_delay < self.dt:
            raise ValueError(f"max_delay must be at least dt={self.dt:g}; got {self.max_delay:g}")

    def width(self, shape: tuple[int, ...]) -> int:
        return shape[-1] - self.n_covariates

    def describe_quantities(self) -> dict[str, Quantity]:
        quantities = {"W": Quantity(("nO", "nI", "nK")), "b": Quantity(("nO",))}
        if self.by_delay:
            quantities["W"] = Quantity(("nO", "nI"))
            quantities["delay"] = Delay(("nO", "nI"), True, self.dt, self.max_delay, self.dt)
        else:
            quantities["basis"] = Quantity(("nL", "nK"), learned=False)
        if self.n_covariates:
            quantities["W_cov"] = Quantity(("nO", "nC", "nJ"))
            quantities["basis_cov"] = Quantity(("nC", "nM", "nJ"), learned=False)
        return quantities

    def check_differentiable(self, x: Any) -> None:
        if self.ridge or self.lasso:
            raise ValueError(
                "ridge and lasso apply to the whole data, which backprop does not see; "
                "call fit on the SpikeGLM with no optimizer"
            )

    def init_state(self, params: Params, x: Array) -> State:
        spikes, covariates = self._split(x if x.ndim == 3 else x[None])
        return {"past": spikes[:, :0], "past_covariates": covariates[:, :0]}

    def apply(
        self, params: Params, state: State, x: Array, lengths: Lengths, key: Array | None
    ) -> tuple[Array, State]:
        if x.ndim == 2:  # one recording, whose rows are steps
            n_steps = None if lengths is None else lengths.sum(keepdims=True)
            z, state = self.apply(params, state, x[None], n_steps, key)
            return z[0], state
        spikes, covariates = self._split(x)
        if self.by_delay:
            synapses = {name: params[name] for name in ("W", "b", "delay")}
            circuit = core.Circuit(None, self.max_delay, self.dt)
            z, after = kernels.simulate(circuit, synapses, {"past": state["past"]}, spikes, lengths)
        else:
            basis = params["basis"]
            lagged = _lagged(state["past"], spikes, range(1, len(basis) + 1))
            features = jnp.matmul(lagged.astype(basis.dtype), basis, precision="highest")
            z = _weighted(features, params["W"], params["b"], lengths)
            after = {"past": latest_steps(state["past"], spikes, lengths, len(basis))}
        past = state["past_covariates"]
        if self.n_covariates:
            bases = params["basis_cov"]
            lagged = _lagged(past, covariates, range(bases.shape[1])).astype(bases.dtype)
            features = jnp.einsum("ntcl,clj->ntcj", lagged, bases, precision="highest")
            z = z + _weighted(features, params["W_cov"], jnp.zeros_like(params["b"]), lengths)
            past = latest_steps(past, covariates, lengths, bases.shape[1])
        return z, after | {"past_covariates": past}

    def finish(self, y: Array) -> Array:
        return jnp.exp(y) if self.family == "poisson" else jax.nn.sigmoid(y)

    def _split(self, x: Array) -> tuple[Array, Array]:
        return x[..., : self.width(x.shape)], x[..., self.width(x.shape) :]


def _lagged(past: Array, x: Array, lags: range) -> Array:
    """(batch, time, signals, lags), with zeros before the recorded `past`."""
    check_fits(f"{len(lags)} lags of an input of shape {x.shape}", len(lags) * x.size)
    known = jnp.pad(
        jnp.concatenate([past, x], axis=1), ((0, 0), (lags.stop - past.shape[1], 0), (0, 0))
    )
    return jnp.stack([known[:, lags.stop - k :][:, : x.shape[1]] for k in lags], axis=-1)


def _weighted(features: Array, weight: Array, bias: Array, lengths: Lengths) -> Array:
    synapses = {"W": weight.reshape(len(weight), -1), "b": bias}
    flat = features.reshape(*features.shape[:2], synapses["W"].shape[1])
    return kernels.simulate(core.Circuit(), synapses, {}, flat, lengths)[0]
