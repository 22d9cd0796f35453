from typing import Any

from thinc.api import Model, registry

from ... import core
from .building import Learning, Names, Ranges, neuron_layer


@registry.layers("snnlayers.LI.v1")
def LI(
    *,
    tau_mem: Any = 10.0,
    tau_syn: Any = None,
    tau_rise: Any = None,
    learn: Names = (),
    shared: Names = (),
    ranges: Ranges = None,
    draw: Names = (),
    dt: float | None = None,
) -> Model:
    """Leaky integrators: `LIF` neurons that never fire, and whose output is their voltage.

        v = exp(-dt / tau_mem) * v + x[t]

    The arguments, and the equations with `tau_syn`, are those of `LIF`.
    """
    settings = dict(tau_mem=tau_mem, tau_syn=tau_syn, tau_rise=tau_rise)
    return neuron_layer(
        "LI", core.LeakyIntegrator(), settings, Learning(learn, shared, ranges, draw), dt
    )
