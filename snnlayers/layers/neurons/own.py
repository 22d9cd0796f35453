from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from thinc.api import Model, registry

from ... import core
from ...programs.ensembles import STANDARDIZATION
from ...programs.spiking import NORMALIZATION
from .building import Learning, checked_range, neuron_layer

_TAKEN: tuple[str, ...] = ("dt", "W", "b", "delay", "mask", "W_rec", "delay_rec", "mask_rec")
_TAKEN += *NORMALIZATION, *STANDARDIZATION


@registry.layers("snnlayers.Neuron.v1")
def Neuron(
    step: Callable[..., Any],
    settings: Mapping[str, Any] | None = None,
    *,
    ranges: Mapping[str, Sequence[float]] | None = None,
    initial: Sequence[float] = (0.0,),
    fires: bool = True,
    learn: str | Sequence[str] = (),
    shared: str | Sequence[str] = (),
    draw: str | Sequence[str] = (),
    dt: float | None = None,
) -> Model:
    """Neurons from your own elementwise JAX function `step(settings, state, x) -> (y, state)`.

    >>> def step(p, state, x):
    ...     v = state[0] * jnp.exp(-p["dt"] / p["tau"]) + x
    ...     s = core.spike(v - 1, SuperSpike())
    ...     return s, (v * (1 - s),)
    >>> neuron = Neuron(step, {"tau": 5.0}, ranges={"tau": (0.5, 100)}, learn="tau")
    >>> layer = SpikingLayer(64, neuron=neuron)

    Args:
        settings: Each a scalar or one per neuron. `step` gets them, and "dt".
        ranges: `(low, high)` for some of them, which training keeps to. The others have no bounds.
            If `low` is above 0 the setting is learned by factors, and else by sums.
        initial: The state at rest, a number for each variable, voltage first.
        fires: False if `y` is not spikes, so that no firing rate is aimed for or reported.
        learn, shared, draw: As in `LIF`.
    """
    if not callable(step):
        raise TypeError(f"step must be a function of (settings, state, x); got {step!r}")
    if np.ndim(initial) != 1 or not len(initial):
        raise ValueError(f"initial must have a number for each state variable; got {initial!r}")
    settings = dict(settings or {})
    for name in settings.keys() & _TAKEN:
        raise ValueError(f"a setting cannot be named {name!r}, which the layers use themselves")
    declared = tuple(checked_range(*entry, settings) for entry in (ranges or {}).items())
    at_rest = tuple(map(float, initial))
    dynamics = core.UserDynamics(step, tuple(settings), at_rest, bool(fires), declared)
    return neuron_layer("Neuron", dynamics, settings, Learning(learn, shared, None, draw), dt)
