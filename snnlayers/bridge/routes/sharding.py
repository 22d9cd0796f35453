"""A compiled model on many devices, and on many processes under `jax.distributed`."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from thinc.api import Model, registry

from ... import checks
from ...arrays import Host
from ...core.partition import AXIS, Partition
from ...programs.layer import Keys, Params
from ..batches.padding import PaddedBatch, padded_lengths
from ..models.wrappers import wrappers
from ..thinc_internals import forward_of
from ..updates import framework_shims
from .jit import CompiledForward, Compiler, compiled_twin, jit
from .placement import Arguments, Placement
from .running import Route


@registry.layers("snnlayers.data_parallel.v1")
def data_parallel(model: Model, devices: Any = None) -> Model:
    """Like `jit`, with the batch split over `devices`: a list, a number, or by default all.

    Gradients and normalisation statistics are those of the whole batch. Under `jax.distributed`,
    each process passes its own samples and gets their outputs, and all get the summed gradient.
    """
    return compiled_twin(model, Compiler(Route(Sharded(_device_ids(devices), "batch"))))


@registry.layers("snnlayers.model_parallel.v1")
def model_parallel(model: Model, devices: Any = None) -> Model:
    """Like `data_parallel`, but each device holds some of every layer's neurons and their weights.

    Spikes are exchanged between layers and, with feedback, at every step.
    """
    return compiled_twin(model, Compiler(Route(Sharded(_device_ids(devices), "neurons"))))


def sharded_layers(model: Model) -> dict[int, "Sharded"]:
    """The placement of each layer, by its `id`, that is a twin for many devices."""
    twins = [(n, f) for n in model.walk() for f in wrappers(forward_of(n), CompiledForward)]
    placements = [(node.id, forward.compiler.route.placement) for node, forward in twins]
    return {key: placement for key, placement in placements if isinstance(placement, Sharded)}


def spans_processes(model: Model) -> bool:
    return any(placement.n_processes > 1 for placement in sharded_layers(model).values())


def as_compiled(model: Model) -> Model:
    """`jit(model)`, unless the user has said on which devices it is to run."""
    return model if sharded_layers(model) else jit(model)


def gather(values: Sequence[float], dtype: Any = np.uint32) -> Host:
    """Every process's `values`, a row each."""
    return np.asarray(multihost_utils.process_allgather(np.asarray(values, dtype)))


def _device_ids(devices: Any) -> tuple[int, ...]:
    known = jax.devices()
    if devices is not None and np.ndim(devices) == 0:
        if checks.count("devices", devices) > len(known):
            raise ValueError(f"devices must be at most {len(known)}, as JAX sees; got {devices}")
        devices = known[:devices]
    chosen = known if devices is None else list(devices)
    if not chosen or len(set(chosen)) < len(chosen) or not set(chosen) <= set(known):
        raise ValueError(f"devices must be some of jax.devices(), each once; got {devices!r}")
    shares = np.bincount([d.process_index for d in chosen], minlength=jax.process_count())
    if np.count_nonzero(shares) > 1 and len(set(shares)) > 1:
        raise ValueError(f"every process must give as many devices; got {shares.tolist()}")
    return tuple(d.id for d in sorted(chosen, key=lambda device: device.process_index))


@dataclass(frozen=True)
class Sharded(Placement):
    """Devices are held by number, which can be pickled."""

    device_ids: tuple[int, ...]
    split: str

    def __reduce__(self) -> tuple:
        return Sharded, (self.device_ids, self.split)

    @cached_property
    def mesh(self) -> Mesh:
        by_id = {device.id: device for device in jax.devices()}
        return Mesh(np.array([by_id[number] for number in self.device_ids]), (AXIS,))

    @cached_property
    def partition(self) -> Partition:
        return Partition(self.mesh, self.split)

    @cached_property
    def n_processes(self) -> int:
        return len({device.process_index for device in self.mesh.devices})

    @cached_property
    def whole(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec())

    @cached_property
    def leading(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec(AXIS))

    @property
    def rows(self) -> NamedSharding:
        return self.leading if self.split == "batch" or self.n_processes > 1 else self.whole

    def check_running_outside(self, model: Model, reason: BaseException | None) -> None:
        if self.n_processes > 1 and any(
            node.param_names or framework_shims(node) for node in model.walk()
        ):
            raise ValueError(
                f"{model.name} cannot be traced, so its gradient would not be summed across "
                "processes" + (f": {reason}" if reason else "")
            ) from reason

    def place(
        self, params: Params, padded: PaddedBatch, keys: Keys, flag: bool = False
    ) -> Arguments:
        x, lengths, shape = padded.x, padded.lengths, [len(padded.x)]
        if self.n_processes > 1:
            keys, shape, flag = self._agree(padded, keys, flag)
        per_process = 1 if self.rows is self.whole else self.mesh.size // self.n_processes
        shape[0] = max(1, -(-shape[0] // per_process)) * per_process
        if self.n_processes > 1 or shape[0] > len(x):
            lengths = padded_lengths(x, lengths, shape[0])
        if lengths is not None:
            lengths = jax.make_array_from_process_local_data(self.rows, lengths)
        params, keys = jax.tree.map(self.put, (params, keys))
        sizes = x.shape[: len(shape)], tuple(shape)
        given = _ShardedArguments(params, None, lengths, keys, flag, self.rows, *sizes)
        given.x = given.send(x)
        return given

    def summed(self, values: Any) -> Any:
        return (
            jax.lax.with_sharding_constraint(values, self.whole) if self.n_processes > 1 else values
        )

    def by_rows(self, rows: Any) -> Any:
        return (
            jax.lax.with_sharding_constraint(rows, self.leading) if self.n_processes > 1 else rows
        )

    def put(self, value: Host) -> jax.Array:
        splits = self.split == "neurons" and value.ndim == 2 and len(value) % self.mesh.size == 0
        return _put(value, self.leading if splits else self.whole)

    def agree_on_weights(self, layers: list[Model]) -> None:
        if self.n_processes == 1:
            return
        params = [(node, name) for node in layers for name in node.param_names]
        arrays = [np.ascontiguousarray(node.get_param(name)) for node, name in params]
        checksum = reduce(lambda total, array: zlib.crc32(array.data, total), arrays, 0)
        if np.ptp(gather([checksum])):
            firsts = multihost_utils.broadcast_one_to_all(arrays)
            for (node, name), first in zip(params, firsts, strict=True):
                node.set_param(name, np.array(first))  # type: ignore[arg-type]

    def _agree(self, padded: PaddedBatch, keys: Keys, flag: bool) -> tuple:
        """Settle on the first process's keys, and on the largest batch."""
        x, (drawn, structure) = padded.x, jax.tree.flatten(keys)
        table = gather(
            [*x.shape[:2], padded.lengths is not None, x.dtype.itemsize, flag, *np.ravel(drawn)]
        )
        n_rows, n_steps, has_lengths, item_sizes, flags = table[:, :5].T
        if len(set(item_sizes)) > 1:
            raise ValueError("all processes must pass the same type of input")
        is_uneven = has_lengths.any() or len(set(n_steps)) > 1
        if is_uneven and not padded.has_steps:
            raise ValueError(
                f"all processes must pass samples of one shape; got {x.shape[1:]} here"
            )
        shape = [int(n_rows.max()), int(n_steps.max())][: 2 if is_uneven else 1]
        return jax.tree.unflatten(structure, table[0, 5:].reshape(-1, 2)), shape, bool(flags.any())


@dataclass
class _ShardedArguments(Arguments):
    """This process's rows, and perhaps their steps, are padded from `size` to `padded_size`."""

    rows: NamedSharding
    size: tuple[int, ...]
    padded_size: tuple[int, ...]

    def send(self, array: Host) -> jax.Array:
        widths = [(0, 0)] * array.ndim
        for axis in range(self._n_axes(array)):
            widths[axis] = 0, self.padded_size[axis] - self.size[axis]
        return jax.make_array_from_process_local_data(self.rows, np.pad(array, widths))

    def fetch(self, array: jax.Array) -> Host:
        if not array.is_fully_addressable:
            shards = sorted(array.addressable_shards, key=lambda shard: shard.index[0].start or 0)
            array = np.concatenate([shard.data for shard in shards])  # type: ignore[assignment]
        own = tuple(slice(size) for size in self.size[: self._n_axes(array)])
        return np.array(np.asarray(array)[own], np.float32, order="C")

    def _n_axes(self, array: Any) -> int:
        has_steps = array.ndim > 2 and array.shape[1] in (self.size[-1], self.padded_size[-1])
        return len(self.size) if has_steps else 1


def _put(value: Host, sharding: NamedSharding) -> jax.Array:
    return jax.make_array_from_callback(value.shape, sharding, lambda index: value[index])
