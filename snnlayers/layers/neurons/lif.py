from typing import Any

from thinc.api import Model, registry

from ... import checks, core
from ...core.neurons.surrogates import Surrogate, as_surrogate
from .building import Learning, Names, Ranges, neuron_layer

_GRADIENTS = {"surrogate": core.LeakyIntegrateAndFire, "spike_time": core.TimedIntegrateAndFire}


@registry.layers("snnlayers.LIF.v1")
def LIF(
    *,
    tau_mem: Any = 10.0,
    tau_syn: Any = None,
    tau_rise: Any = None,
    threshold: Any = 1.0,
    reset: str = "subtract",
    refractory: Any = 0.0,
    surrogate: str | Surrogate = "superspike",
    slope: float | None = None,
    detach_reset: bool = False,
    gradient: str = "surrogate",
    learn: Names = (),
    shared: Names = (),
    ranges: Ranges = None,
    draw: Names = (),
    dt: float | None = None,
) -> Model:
    """Leaky integrate-and-fire neurons: input per step in, spikes out, (batch, time, neurons).

    With `beta = exp(-dt / tau_mem)` and `alpha = exp(-dt / tau_syn)`:

        without tau_syn:  v = beta * v + x[t]
        with tau_syn:     i = alpha * i + x[t];  v = beta * v + i * dt
        s[t] = v >= threshold
        v = v - threshold * s[t]  (reset="subtract")    v = v * (1 - s[t])  (reset="zero")

    Args:
        tau_mem, tau_syn, threshold, refractory: Each a scalar or one per neuron; times in ms. For
            `refractory` ms after a spike, the neuron is silent and its voltage stands still.
        tau_rise: With `tau_syn`, makes the synapse a double exponential that rises in this time.
        reset: Also "delayed", which subtracts one step later as snnTorch does by default, or
            "multiple", which fires as often as the threshold fits into `v`, as Sinabs does.
        surrogate: The derivative given to the spike: "superspike", "arctan", "sigmoid",
            "triangle", an object such as `SuperSpike(25)`, or a JAX function of `v - threshold`.
        slope: How fast a surrogate that is given by name falls off.
        detach_reset: Keep the gradient out of the reset.
        gradient: "surrogate", or "spike_time" for the true derivative of when each spike happens.
        learn: Which of the time constants and "threshold" are trained, per neuron.
        shared: Which of those have one value for the whole layer.
        ranges: `(low, high)` for some of them, which training keeps to.
        draw: Which of these start uniform in their range, and not at the value above.
        dt: The step in ms, 1 if left out.
    """
    kind = _GRADIENTS[checks.one_of("gradient", gradient, _GRADIENTS)]
    if detach_reset and gradient == "spike_time":
        raise ValueError('detach_reset must be False with gradient="spike_time"')
    dynamics = kind(reset, as_surrogate(surrogate, slope), bool(detach_reset))
    settings = dict(
        tau_mem=tau_mem,
        tau_syn=tau_syn,
        tau_rise=tau_rise,
        threshold=threshold,
        refractory=refractory,
    )
    return neuron_layer("LIF", dynamics, settings, Learning(learn, shared, ranges, draw), dt)
