"""Where a compiled pass's arrays go. This is one device; `sharding` has the others."""

from dataclasses import dataclass
from typing import Any

import jax
from thinc.api import Model

from ...arrays import Host
from ...core.partition import Partition
from ...programs.layer import Keys, Params
from ..batches.host import to_host
from ..batches.padding import PaddedBatch


@dataclass
class Arguments:
    """Those of one compiled pass, and how further arrays get to the device and back."""

    params: Params
    x: Any
    lengths: Any
    keys: Keys
    any_flag: bool
    """Whether any process raised its flag."""

    def send(self, array: Host) -> Any:
        return array

    def fetch(self, array: jax.Array) -> Host:
        return to_host(array)


@dataclass(frozen=True)
class Placement:
    @property
    def partition(self) -> Partition | None:
        return None

    def check_running_outside(self, model: Model, reason: BaseException | None) -> None:
        """Refuse to run a layer uncompiled if that would be wrong."""

    def agree_on_weights(self, layers: list[Model]) -> None:
        """Give all processes the first one's."""

    def place(
        self, params: Params, padded: PaddedBatch, keys: Keys, flag: bool = False
    ) -> Arguments:
        """The `flag` goes along with what processes must tell each other anyway."""
        return Arguments(params, padded.x, padded.lengths, keys, flag)

    def put(self, value: Host) -> jax.Array:
        """A value that is to stay on the device."""
        return jax.device_put(value)

    def summed(self, values: Any) -> Any:
        """Traced values that every process needs whole."""
        return values

    def by_rows(self, rows: Any) -> Any:
        """A traced batch, of which each process needs its own rows."""
        return rows
