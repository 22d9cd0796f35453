"""A compiled model on many devices, and on many processes under `jax.distributed`."""

import zlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from thinc.api import Model, registry

from .. import checks
from ..core.spreading import AXIS, Spread
from ..kernels.choice import spread_over
from .host import Host
from .jit import CompiledForward, compiled_twin
from .padding import Fitted
from .placement import Call, Placement
from .wrapping import wrappers


@registry.layers("snnlayers.data_parallel.v1")
def data_parallel(model: Model, devices: Any = None) -> Model:
    """Like `jit`, with the batch split over `devices`: a list, a number, or by default all.

    Gradients and normalisation statistics are those of the whole batch. Under `jax.distributed`,
    each process passes its own samples and gets their outputs, and all get the summed gradient.
    """
    return compiled_twin(model, Sharded(_device_ids(devices), "batch"))


@registry.layers("snnlayers.model_parallel.v1")
def model_parallel(model: Model, devices: Any = None) -> Model:
    """Like `data_parallel`, but each device holds some of every layer's neurons and their weights.

    Spikes are exchanged between layers and, with feedback, at every step.
    """
    return compiled_twin(model, Sharded(_device_ids(devices), "neurons"))


def spans_processes(model: Model) -> bool:
    placements = [f.placement for n in model.walk() for f in wrappers(n._func, CompiledForward)]
    return any(isinstance(p, Sharded) and p.n_processes > 1 for p in placements)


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
        if self.n_processes > 1 and any(node.param_names or node.shims for node in model.walk()):
            raise ValueError(
                f"{model.name} cannot be traced, so its gradient would not be summed across "
                "processes" + (f": {reason}" if reason else "")
            ) from reason

    def begin(
        self,
        layers: list[Model],
        fitted: Fitted,
        key: Host | None,
        values: tuple,
        reread: Callable[[], tuple],
    ) -> Call:
        x, lengths, key = fitted.x, fitted.lengths, None if key is None else np.asarray(key)
        shape = np.array(x.shape[: 1 if lengths is None else 2])
        if self.n_processes > 1:
            key, shape, lengths = self._agree(layers, fitted, key)
            values = reread()
        per_process = 1 if self.rows is self.whole else self.mesh.size // self.n_processes
        shape[0] = max(1, -(-shape[0] // per_process)) * per_process
        call = _ShardedCall(None, None, (), self.rows, x.shape[: len(shape)], tuple(shape))
        present = None
        if self.n_processes > 1 or shape[0] > len(x):
            present = call.send(np.ones(len(x), np.int32))
        call.trained, fixed = jax.tree.map(self._place, values)
        call.x = call.send(x)
        ends = None if lengths is None else call.send(lengths)
        call.rest = fixed, ends, present, None if key is None else _put(key, self.whole)
        return call

    def tracing(self) -> AbstractContextManager:
        return spread_over(Spread(self.mesh, self.split))

    def summed(self, values: Any) -> Any:
        return (
            jax.lax.with_sharding_constraint(values, self.whole) if self.n_processes > 1 else values
        )

    def by_rows(self, rows: Any) -> Any:
        return (
            jax.lax.with_sharding_constraint(rows, self.leading) if self.n_processes > 1 else rows
        )

    def _place(self, value: Host) -> jax.Array:
        splits = self.split == "neurons" and value.ndim == 2 and len(value) % self.mesh.size == 0
        return _put(value, self.leading if splits else self.whole)

    def _agree(self, layers: list[Model], fitted: Fitted, key: Host | None) -> tuple:
        """Settle on the first process's weights and key, and on the largest batch."""
        params = [(node, name) for node in layers for name in node.param_names]
        arrays = [np.ascontiguousarray(node.get_param(name)) for node, name in params]
        checksum, x = 0, fitted.x
        for array in arrays:
            checksum = zlib.crc32(array.data, checksum)
        sizes = *x.shape[:2], fitted.lengths is not None, x.dtype.itemsize
        rows = gather([checksum, *((0, 0) if key is None else key), *sizes])
        if len(set(rows[:, -1])) > 1:
            raise ValueError("all processes must pass the same type of input")
        if len(set(rows[:, 0])) > 1:
            for (node, name), first in zip(
                params, multihost_utils.broadcast_one_to_all(arrays), strict=True
            ):
                node.set_param(name, np.array(first))  # type: ignore[arg-type]
        lengths, is_uneven = fitted.lengths, rows[:, 5].any() or len(set(rows[:, 4])) > 1
        if is_uneven and not fitted.takes_lengths:
            raise ValueError(
                f"all processes must pass samples of one shape; got {x.shape[1:]} here"
            )
        if is_uneven and lengths is None:
            lengths = np.full(len(x), x.shape[1], np.int32)
        shape = rows[:, 3 : 5 if is_uneven else 4].max(axis=0).astype(int)
        return None if key is None else rows[0, 1:3], shape, lengths


@dataclass
class _ShardedCall(Call):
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
        return len(self.size) if array.ndim > 2 else 1


def _put(value: Host, sharding: NamedSharding) -> jax.Array:
    return jax.make_array_from_callback(value.shape, sharding, lambda index: value[index])
