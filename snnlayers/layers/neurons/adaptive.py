"""Neurons with a slow second variable. Arguments that `LIF` has mean the same here."""

from typing import Any

from thinc.api import Model, registry

from ... import core
from ...core.neurons.surrogates import Surrogate, as_surrogate
from .building import Learning, Names, Ranges, neuron_layer


@registry.layers("snnlayers.ALIF.v1")
def ALIF(
    *,
    tau_mem: Any = 10.0,
    tau_syn: Any = None,
    tau_adapt: Any = 100.0,
    jump: Any = 0.1,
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
    """`LIF` neurons whose threshold rises with each spike, after Bellec and others (2018).

    The threshold, and what a reset subtracts, is `threshold + a`. After each step:

        a = exp(-dt / tau_adapt) * a + jump * s[t]
    """
    dynamics = core.AdaptiveThreshold(reset, as_surrogate(surrogate, slope), bool(detach_reset))
    settings = dict(tau_mem=tau_mem, tau_syn=tau_syn, tau_adapt=tau_adapt, jump=jump)
    settings |= dict(threshold=threshold, refractory=refractory)
    return neuron_layer("ALIF", dynamics, settings, Learning(learn, shared, ranges, draw), dt)


@registry.layers("snnlayers.AdLIF.v1")
def AdLIF(
    *,
    tau_mem: Any = 10.0,
    tau_adapt: Any = 50.0,
    coupling: Any = 0.5,
    jump: Any = 0.2,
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
    """`LIF` neurons with an adaptation current `w`, which can make them resonate.

        v = beta * v + x[t] - (1 - beta) * w;   spike and reset
        w = rho * w + (1 - rho) * coupling * v + jump * s[t],   rho = exp(-dt / tau_adapt)

    `w` takes the new voltage, which is the stable order of Baronig and others (2025). A
    negative `coupling`, down to -1, lengthens the neuron's memory instead.
    """
    dynamics = core.AdaptiveCurrent(reset, as_surrogate(surrogate, slope), bool(detach_reset))
    settings = dict(tau_mem=tau_mem, tau_adapt=tau_adapt, coupling=coupling, jump=jump)
    settings |= dict(threshold=threshold, refractory=refractory)
    return neuron_layer("AdLIF", dynamics, settings, Learning(learn, shared, ranges, draw), dt)


@registry.layers("snnlayers.Izhikevich.v1")
def Izhikevich(
    *,
    a: Any = 0.02,
    b: Any = 0.2,
    c: Any = -65.0,
    d: Any = 8.0,
    surrogate: str | Surrogate = "superspike",
    slope: float | None = None,
    learn: Names = (),
    shared: Names = (),
    ranges: Ranges = None,
    draw: Names = (),
    dt: float | None = None,
) -> Model:
    """Izhikevich's (2003) neurons, regular spiking by default. The input is his current `I`.

        v' = 0.04 v^2 + 5 v + 140 - u + I;   u' = a (b v - u);   at v >= 30:  v = c, u = u + d

    As `b` also names a bias, `learn` and `get_value` know these four as "recovery_rate",
    "sensitivity", "v_reset" and "jump". The surrogate is given `(v - 30) / 100`.
    """
    settings = dict(recovery_rate=a, sensitivity=b, v_reset=c, jump=d)
    dynamics = core.QuadraticRecovery(as_surrogate(surrogate, slope))
    return neuron_layer("Izhikevich", dynamics, settings, Learning(learn, shared, ranges, draw), dt)
