"""What a `SpikeGLM` computes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ..core.ensemble import Ensemble, EnsembleParams, EnsembleState, Run
from ..core.limits import check_fits
from ..core.quantities import Quantity
from ..core.synapses.base import Synapses
from ..core.synapses.delayed import Delayed, latest_steps
from ..core.synapses.dense import Dense, DenseParams
from ..core.types import Lengths, Signal, Values
from .base import LayerProgram, Options, Result, last_activation
from .ensembles import simulator


class GLMState(NamedTuple):
    """The latest input."""

    spikes: Signal
    covariates: Signal


@dataclass(frozen=True, kw_only=True)
class GLMProgram(LayerProgram):
    ranks = (2, 3)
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

    @property
    def delayed(self) -> Delayed:
        return Delayed(min_delay=self.dt, max_delay=self.max_delay, dt=self.dt)

    def describe_quantities(self) -> dict[str, Quantity]:
        quantities = {"W": Quantity(("nO", "nI", "nK")), "b": Quantity(("nO",))}
        if self.by_delay:
            quantities |= self.delayed.values()._asdict()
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

    def init_state(self, params: Values, x: Array) -> GLMState:
        spikes, covariates = self._split(x if x.ndim == 3 else x[None])
        return GLMState(spikes[:, :0], covariates[:, :0])

    def apply(
        self,
        params: Values,
        state: Any,
        x: Array,
        lengths: Lengths,
        key: Array | None,
        options: Options,
    ) -> Result:
        if x.ndim == 2:  # one recording, whose rows are steps
            n_steps = None if lengths is None else lengths.sum(keepdims=True)
            result = self.apply(params, state, x[None], n_steps, key, options)
            return result._replace(y=result.y[0])
        (spikes, covariates), run = self._split(x), partial(_current, simulator(options), lengths)
        if self.by_delay:
            z = run(self.delayed, self.delayed.bind(params), params["b"], state.spikes, spikes)
            reach = self.delayed.max_steps
        else:
            basis, reach = params["basis"], len(params["basis"])
            lagged = _lagged(state.spikes, spikes, range(1, reach + 1)).astype(basis.dtype)
            features = jnp.matmul(lagged, basis, precision="highest")
            z = _weighted(run, features, params["W"], params["b"])
        state = state._replace(spikes=latest_steps(state.spikes, spikes, lengths, reach))
        if self.n_covariates:
            bases, past = params["basis_cov"], state.covariates
            lagged = _lagged(past, covariates, range(bases.shape[1])).astype(bases.dtype)
            features = jnp.einsum("ntcl,clj->ntcj", lagged, bases, precision="highest")
            z = z + _weighted(run, features, params["W_cov"], jnp.zeros_like(params["b"]))
            state = state._replace(
                covariates=latest_steps(past, covariates, lengths, bases.shape[1])
            )
        link = jnp.exp if self.family == "poisson" else jax.nn.sigmoid
        return Result(last_activation(link, z, options), state)

    def _split(self, x: Array) -> tuple[Array, Array]:
        return x[..., : self.width(x.shape)], x[..., self.width(x.shape) :]


def _lagged(past: Array, x: Array, lags: range) -> Array:
    """(batch, time, signals, lags), with zeros before the recorded `past`."""
    check_fits(f"{len(lags)} lags of an input of shape {x.shape}", len(lags) * x.size)
    known = jnp.pad(
        jnp.concatenate([past, x], axis=1), ((0, 0), (lags.stop - past.shape[1], 0), (0, 0))
    )
    return jnp.stack([known[:, lags.stop - k :][:, : x.shape[1]] for k in lags], axis=-1)


def _weighted(run: Callable[..., Signal], features: Array, weight: Array, bias: Array) -> Signal:
    matrix = weight.reshape(len(weight), -1)
    flat = features.reshape(*features.shape[:2], matrix.shape[1])
    return run(Dense(), DenseParams(matrix), bias, (), flat)


def _current(
    run: Run, lengths: Lengths, synapses: Synapses, params: Any, bias: Array, state: Any, x: Signal
) -> Signal:
    return run(Ensemble(synapses), EnsembleParams(params, bias), EnsembleState(state), x, lengths).y
