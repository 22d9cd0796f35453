"""An ensemble on many devices, each with some of the samples or some of the neurons."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh, PartitionSpec

from .ensemble import Ensemble, EnsembleParams, Run, kinds_of, n_outputs
from .quantities import Quantity, Weight
from .synapses.base import Direct
from .types import Lengths, Signal

AXIS = "devices"
_WHOLE, _LEADING, _TRAILING = PartitionSpec(), PartitionSpec(AXIS), PartitionSpec(None, None, AXIS)


@dataclass(frozen=True)
class Partition:
    mesh: Mesh
    split: str
    """Either "batch" or "neurons"."""

    def run(
        self, run: Run, ensemble: Ensemble, params: EnsembleParams, x: Signal, lengths: Lengths
    ) -> Signal:
        """The output of `run`, from rest."""
        if self.split == "neurons":
            ensemble = replace(ensemble, axis=AXIS)

        def from_rest(params: EnsembleParams, x: Signal, lengths: Lengths) -> Signal:
            return run(ensemble, params, ensemble.init_state(params, x), x, lengths).y

        def on_devices(params: Any, x: Signal, inputs: tuple, output: PartitionSpec) -> Signal:
            specs = {"in_specs": inputs, "out_specs": output, "check_vma": False}
            return jax.shard_map(from_rest, mesh=self.mesh, **specs)(params, x, lengths)  # type: ignore[call-overload]

        if self.split == "batch":
            return on_devices(params, x, (_WHOLE, _LEADING, _LEADING), _LEADING)

        width, kinds = n_outputs(params, x), kinds_of(ensemble, params)
        spare = -width % self.mesh.size
        params = jax.tree.map(partial(_add_receivers, spare), kinds, params)
        senders = jax.tree.map(partial(_add_senders, spare), kinds.feedback, params.feedback)
        params, is_direct = params._replace(feedback=senders), isinstance(ensemble.synapses, Direct)
        if is_direct:
            x = jnp.pad(x, ((0, 0), (0, 0), (0, spare)))
        inputs = (
            jax.tree.map(_by_receivers, kinds, params),
            _TRAILING if is_direct else _WHOLE,
            _WHOLE,
        )
        return on_devices(params, x, inputs, _TRAILING)[..., :width]


def _axes(kind: Quantity, value: Array, dim: str) -> list[bool]:
    """Which axes run over `dim`. A scalar has none."""
    return [name == dim for name in kind.dims[: jnp.ndim(value)]]


def _by_receivers(kind: Quantity, value: Array) -> PartitionSpec:
    return PartitionSpec(*(AXIS if is_split else None for is_split in _axes(kind, value, "nO")))


def _add_receivers(spare: int, kind: Quantity, value: Array) -> Array:
    """Copies of the last neuron."""
    return _pad(value, spare, _axes(kind, value, "nO"), "edge")


def _add_senders(spare: int, kind: Quantity, value: Array) -> Array:
    """Those copies send nothing."""
    mode = "constant" if isinstance(kind, Weight) else "edge"
    return _pad(value, spare, _axes(kind, value, "nI"), mode)


def _pad(value: Array, spare: int, axes: list[bool], mode: str) -> Array:
    return jnp.pad(value, [(0, spare * grows) for grows in axes], mode) if any(axes) else value
