"""The layers that turn values into spikes."""

from thinc.api import Model, registry

from .. import checks
from ..bridge.adapter import own_layer
from ..programs.encoders import DeltaProgram, LatencyProgram, PopulationProgram, RateProgram


@registry.layers("snnlayers.RateEncoder.v1")
def RateEncoder(n_steps: int = 25, *, max_rate: float = 1.0) -> Model:
    """Values from 0 to 1 as random spikes, with a chance of `max_rate * x` at each step.

    Rows (batch, features) and images (batch, channels, height, width) are held for `n_steps`.
    A sequence keeps its own steps. The gradient is that of the chance.
    """
    if checks.positive("max_rate", max_rate) > 1:
        raise ValueError(f"max_rate must be at most 1 spike per step; got {max_rate!r}")
    program = RateProgram(n_steps=checks.count("n_steps", n_steps), max_rate=float(max_rate))
    return own_layer("RateEncoder", program)


@registry.layers("snnlayers.LatencyEncoder.v1")
def LatencyEncoder(n_steps: int = 25) -> Model:
    """Rows or images of values from 0 to 1 as one spike each, at step `(1 - x) * (n_steps - 1)`.

    Exactly 0 gives no spike. It passes no gradient.
    """
    return own_layer("LatencyEncoder", LatencyProgram(n_steps=checks.count("n_steps", n_steps)))


@registry.layers("snnlayers.DeltaEncoder.v1")
def DeltaEncoder(threshold: float = 0.1) -> Model:
    """A signal (batch, time, n) as counts (batch, time, 2 n) of its rises, then of its falls.

    Each is by `threshold`, from the first step's value on. It passes no gradient.
    """
    return own_layer(
        "DeltaEncoder", DeltaProgram(threshold=checks.positive("threshold", threshold))
    )


@registry.layers("snnlayers.PopulationEncoder.v1")
def PopulationEncoder(n_neurons: int = 8, *, low: float = 0.0, high: float = 1.0) -> Model:
    """Each value as `n_neurons` Gaussian tuning curves from `low` to `high`, each from 0 to 1.

    Follow it by a rate or latency encoder, or use it as a current.
    """
    checks.positive("high - low", high - low)
    size = checks.count("n_neurons", n_neurons, least=2)
    program = PopulationProgram(n_neurons=size, low=float(low), high=float(high))
    return own_layer("PopulationEncoder", program)
