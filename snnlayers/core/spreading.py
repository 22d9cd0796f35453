"""A circuit on many devices, each with some of the samples or some of the neurons."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh, PartitionSpec

from .circuit import Circuit, Simulate, init_state
from .types import Lengths, Params, Signal

AXIS = "devices"
_WHOLE, _LEADING, _TRAILING = PartitionSpec(), PartitionSpec(AXIS), PartitionSpec(None, None, AXIS)


@dataclass(frozen=True)
class Spread:
    mesh: Mesh
    split: str
    """Either "batch" or "neurons"."""

    def simulate(
        self, simulate: Simulate, circuit: Circuit, params: Params, x: Signal, lengths: Lengths
    ) -> Signal:
        """The output of `simulate`, from rest."""
        if self.split == "neurons":
            circuit = replace(circuit, axis=AXIS)

        def run(params: Params, x: Signal, lengths: Lengths) -> Signal:
            return simulate(circuit, params, init_state(circuit, params, x), x, lengths)[0]

        def on_devices(params: Params, x: Signal, inputs: tuple, output: PartitionSpec) -> Signal:
            specs = {"in_specs": inputs, "out_specs": output, "check_vma": False}
            return jax.shard_map(run, mesh=self.mesh, **specs)(params, x, lengths)  # type: ignore[call-overload]

        if self.split == "batch":
            return on_devices(params, x, (_WHOLE, _LEADING, _LEADING), _LEADING)

        width = len(params["W"]) if "W" in params else x.shape[-1]
        spare = -width % self.mesh.size
        params = {name: _widen(name, jnp.asarray(value), spare) for name, value in params.items()}
        specs = {
            name: _LEADING if _is_per_neuron(name, v) else _WHOLE for name, v in params.items()
        }
        if "W" not in params:
            x = jnp.pad(x, ((0, 0), (0, 0), (0, spare)))
        inputs = specs, _WHOLE if "W" in params else _TRAILING, _WHOLE
        return on_devices(params, x, inputs, _TRAILING)[..., :width]


def _is_per_neuron(name: str, value: Array) -> bool:
    """Whether the first axis runs over the neurons as receivers."""
    return value.ndim > (1 if name in ("delay", "delay_rec") else 0)


def _widen(name: str, value: Array, spare: int) -> Array:
    """Add copies of the last neuron, which send nothing."""
    if name.endswith("_rec") and value.ndim:
        senders = [(0, 0)] * (value.ndim - 1) + [(0, spare)]
        value = jnp.pad(value, senders, "constant" if name == "W_rec" else "edge")
    if _is_per_neuron(name, value):
        value = jnp.pad(value, [(0, spare)] + [(0, 0)] * (value.ndim - 1), "edge")
    return value
