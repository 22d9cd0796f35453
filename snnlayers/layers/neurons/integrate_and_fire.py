from typing import Any

from thinc.api import Model, registry

from ... import core
from ...core.neurons.surrogates import Surrogate, as_surrogate
from .building import Learning, Names, Ranges, neuron_layer


@registry.layers("snnlayers.IF.v1")
def IF(
    *,
    threshold: Any = 1.0,
    reset: str = "subtract",
    refractory: Any = 0.0,
    surrogate: str | Surrogate = "superspike",
    slope: float | None = None,
    detach_reset: bool = False,
    learn: Names = (),
    shared: Names = (),
    ranges: Ranges = None,
    draw: Names = (),
    dt: float | None = None,
) -> Model:
    """Integrate-and-fire neurons: `LIF` with no leak, so `v = v + x[t]`."""
    dynamics = core.LeakyIntegrateAndFire(reset, as_surrogate(surrogate, slope), bool(detach_reset))
    return neuron_layer(
        "IF",
        dynamics,
        dict(threshold=threshold, refractory=refractory),
        Learning(learn, shared, ranges, draw),
        dt,
    )
