from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from thinc.api import Model, registry

from .. import core
from .neuron_parts import neuron_layer

_TAKEN = ("W", "b", "delay", "mask", "dt", "refractory", "dropout_rate", "rate_penalty")


@registry.layers("snnlayers.Neuron.v1")
def Neuron(
    step: Callable[..., Any],
    settings: Mapping[str, Any] | None = None,
    *,
    initial: Sequence[float] = (0.0,),
    fires: bool = True,
    learn: str | Sequence[str] = (),
    dt: float | None = None,
) -> Model:
    """Neurons from your own elementwise JAX function `step(settings, state, x) -> (y, state)`.

    >>> def step(p, state, x):
    ...     v = state[0] * jnp.exp(-p["dt"] / p["tau"]) + x
    ...     s = core.spike(v - 1, SuperSpike())
    ...     return s, (v * (1 - s),)
    >>> layer = SpikingLayer(64, neuron=Neuron(step, {"tau": 5.0}, learn="tau"))

    Args:
        settings: Each a scalar or one per neuron. `step` gets them, and "dt". Those named
            "threshold" or "tau..." are kept above 0.
        initial: The state at rest, a number for each variable, voltage first.
        fires: False if `y` is not spikes, so that no firing rate is aimed for or reported.
    """
    if not callable(step):
        raise TypeError(f"step must be a function of (settings, state, x); got {step!r}")
    if np.ndim(initial) != 1 or not len(initial):
        raise ValueError(f"initial must have a number for each state variable; got {initial!r}")
    settings = dict(settings or {})
    for name in settings:
        if (
            name in _TAKEN
            or name.endswith(("_rec", "_anchor"))
            or name.startswith(("norm_", "running_"))
        ):
            raise ValueError(f"a setting cannot be named {name!r}, which the layers use themselves")
    dynamics = core.UserDynamics(step, tuple(settings), tuple(map(float, initial)), bool(fires))
    return neuron_layer("Neuron", dynamics, settings, learn, dt)
