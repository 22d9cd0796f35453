from collections.abc import Sequence
from typing import Any

from thinc.api import Model, registry

from ... import core
from ...core.neurons.surrogates import Surrogate, as_surrogate
from .building import neuron_layer


@registry.layers("snnlayers.IF.v1")
def IF(
    *,
    threshold: Any = 1.0,
    reset: str = "subtract",
    refractory: Any = 0.0,
    surrogate: str | Surrogate = "superspike",
    detach_reset: bool = False,
    learn: str | Sequence[str] = (),
    dt: float | None = None,
) -> Model:
    """Integrate-and-fire neurons: `LIF` with no leak, so `v = v + x[t]`."""
    dynamics = core.LeakyIntegrateAndFire(reset, as_surrogate(surrogate), bool(detach_reset))
    return neuron_layer("IF", dynamics, dict(threshold=threshold, refractory=refractory), learn, dt)
