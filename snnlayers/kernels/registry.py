"""Which types of synapses have a faster way than `core`'s."""

from typing import Protocol

from ..core.ensemble import Activity, Ensemble, EnsembleParams, EnsembleState
from ..core.synapses.base import Synapses
from ..core.types import Lengths, Signal


class Backend(Protocol):
    """A way to run the ensembles whose input goes through one type of synapses."""

    def gain(self, ensemble: Ensemble, params: EnsembleParams, x: Signal) -> float:
        """The work that it saves, in multiply-adds on XLA. It is used if that is not below 0."""

    def supports(self, ensemble: Ensemble, params: EnsembleParams, state: EnsembleState) -> bool:
        """Asked only if it would be used, so it may load what it needs."""

    def run(
        self,
        ensemble: Ensemble,
        params: EnsembleParams,
        state: EnsembleState,
        x: Signal,
        lengths: Lengths,
    ) -> Activity:
        """What `run_in_jax` gives, with at least a first-order reverse derivative."""


_BACKENDS: dict[type[Synapses], Backend] = {}


def register(kind: type[Synapses], backend: Backend) -> None:
    """It serves that very type, as a subclass may compute something else."""
    _BACKENDS[kind] = backend


def backend_for(synapses: Synapses) -> Backend | None:
    return _BACKENDS.get(type(synapses))
