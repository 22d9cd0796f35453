"""A model as a pure JAX function."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from thinc.api import Model

from ...core.gradients import adding_to_loss, refusing_derivatives
from ...core.quantities import Bounded, Statistic
from ...core.types import Lengths, Values
from ...programs.base import Options, Result
from ...programs.layer import LayerParams, Params, States
from ..adapter import check_gradient_kinds
from ..lowering.lower import lower
from ..lowering.stock import lower_as_it_is
from ..models.freezing import frozen_names
from ..models.structure import check_layer, program_of
from ..values import read_params, write_value

ByLayer: TypeAlias = Mapping[str, Values]

_PENALTY_NEEDS_A_LOSS = (
    "this model has a rate penalty, which the gradient of a prediction would leave out. Give apply "
    "a key, as in training, or add apply.run(params, X).penalty to your loss"
)


def to_jax(model: Model) -> tuple[dict[str, Values], "PureModel"]:
    """`(params, apply)`, where `apply(params, X)` is pure and takes every JAX transformation.

    `params` has a dict for each layer that trains, under a key such as "1.SpikingLayer", with times
    in ms. `set_params` writes them back. A frozen one keeps its value, whatever `params` holds.

    `apply(params, X, lengths=None, key=None)` predicts. Given a random `key`, it runs as in
    training: with dropout, normalised by the batch, and with any rate penalty in its gradient.
    `apply.run` gives the penalty and the running statistics too. `apply.run_chunk` carries state.
    """
    check_gradient_kinds(check_layer("model", model))
    params = jax.tree.map(jnp.array, params_by_label(model))
    return params, PureModel(model, params)


class PureModel:
    """The `apply` of `to_jax`. It holds copies, so the model may change without it."""

    def __init__(self, model: Model, params: ByLayer) -> None:
        lowered, self._names = lower(model, unknown=lower_as_it_is), _names_in(params)
        labels = {layer.id: label for label, layer in labelled(model).items()}
        self._program, self._labels = (
            lowered.program,
            [labels.get(layer.id) for layer in lowered.layers],
        )
        self._stored: Params = jax.tree.map(np.array, lowered.read_params(is_train=True))
        self._noise = lowered.draw_keys(is_train=False)
        self.__name__ = "apply"

    def __call__(self, params: ByLayer, X: Any, lengths: Lengths = None, key: Any = None) -> Array:
        has_penalty = any(own.rate_penalty is not None for own in self._stored)
        if has_penalty and key is None:
            params = refusing_derivatives(_PENALTY_NEEDS_A_LOSS, params)
        y, *_, penalty = self.run(params, X, lengths, key)
        return adding_to_loss(y, penalty) if has_penalty and key is not None else y

    def run(
        self,
        params: ByLayer,
        X: Any,
        lengths: Lengths = None,
        key: Any = None,
        *,
        statistics: ByLayer | None = None,
    ) -> Result:
        """A result with `y`, `state`, `statistics` and `penalty`, which is yours to add to a loss.

        In training, pass its `statistics` to the next call, and in the end to `set_params`.
        """
        return self._run(params, X, lengths, Options(train=key is not None), key, (), statistics)

    def run_chunk(
        self,
        params: ByLayer,
        state: States | None,
        X: Any,
        lengths: Lengths = None,
        key: Any = None,
        *,
        statistics: ByLayer | None = None,
    ) -> Result:
        """`run` from an earlier result's `state`, or from rest with None, as a `Stream` does it."""
        options = Options(train=key is not None, in_chunks=True)
        result = self._run(params, X, lengths, options, key, state or (), statistics)
        if state and len(state) != len(result.state):
            raise ValueError("state must be that of an earlier result of this model")
        return result

    def _run(
        self,
        params: ByLayer,
        X: Any,
        lengths: Lengths,
        options: Options,
        key: Any,
        state: States = (),
        statistics: ByLayer | None = None,
    ) -> Result:
        def with_given(label: Any, own: LayerParams) -> LayerParams:
            own = own._replace(
                trained={name: jnp.asarray(params[label][name]) for name in own.trained}
            )
            return (
                own._replace(statistics=statistics[label]) if statistics and own.statistics else own
            )

        if (names := _names_in(params)) != self._names:
            raise ValueError(f"params must have the keys {self._names}; got {names}")
        values = tuple(map(with_given, self._labels, self._stored))
        lengths = None if lengths is None else jnp.asarray(lengths)
        keys = self._noise if key is None else tuple(jax.random.split(key, len(values)))
        result = self._program.apply(values, state, jnp.asarray(X), lengths, keys, options)
        before = {
            label: own.statistics
            for label, own in zip(self._labels, self._stored, strict=True)
            if own.statistics
        }
        after = {self._labels[number]: own for number, own in result.statistics.items()}
        penalty = jnp.zeros(()) if result.penalty is None else result.penalty
        return result._replace(statistics=before | dict(statistics or {}) | after, penalty=penalty)


def _names_in(params: ByLayer) -> dict[str, list[str]]:
    return {label: sorted(own) for label, own in params.items()}


def set_params(model: Model, params: ByLayer, statistics: ByLayer | None = None) -> Model:
    """Write `params` from `to_jax` into `model`, with delays and time constants put into range.

    `statistics` are those of `apply.run`. What is frozen stays as it is.
    """
    layers = labelled(model)
    _check("params", params, params_by_label(model))
    if statistics is not None:
        running = {label: read_params(layer, False).statistics for label, layer in layers.items()}
        _check("statistics", statistics, {label: own for label, own in running.items() if own})
    for label, layer in layers.items():
        for name, value in (params[label] | (statistics or {}).get(label, {})).items():
            if name not in frozen_names(layer):
                _write(layer, name, np.array(value, np.float32))
    return model


def _check(name: str, given: ByLayer, present: ByLayer) -> None:
    expected, found = (jax.tree.map(np.shape, dict(tree)) for tree in (present, given))
    if found != expected:
        raise ValueError(f"{name} must have the shapes {expected}; got {found}")
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(given)):
        raise ValueError(f"{name} must be finite; they hold NaN or infinity")


def _write(layer: Model, name: str, value: Any) -> None:
    if (program := program_of(layer)) is None:
        layer.set_param(name, value)
    else:
        kind = program.quantities[name]
        write_value(
            layer, name, value.clip(kind.low, kind.high) if isinstance(kind, Bounded) else value
        )


def labelled(model: Model) -> dict[str, Model]:
    """The layers that have parameters, numbered in the order in which they run."""
    layers = [node for node in model.walk(order="dfs_pre") if node.param_names]
    return {f"{number}.{node.name}": node for number, node in enumerate(layers)}


def params_by_label(model: Model) -> dict[str, Values]:
    return {label: _params_of(layer) for label, layer in labelled(model).items()}


def _params_of(layer: Model) -> Values:
    read_params(layer, is_train=False)  # it says what is not initialised
    kinds = program_of(layer).quantities if program_of(layer) else {}
    names = [name for name in layer.param_names if not isinstance(kinds.get(name), Statistic)]
    return {name: layer.get_param(name) for name in names}
