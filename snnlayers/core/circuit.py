"""The way into one population from plain dicts, whose keys are checked here and nowhere else."""

from collections import UserDict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array

from .. import checks
from .ensemble import Ensemble, EnsembleParams, EnsembleState, centred, run_in_jax
from .history import resume
from .neurons.base import Dynamics
from .neurons.leaky import TimedIntegrateAndFire
from .signals.slopes import slope_taps
from .synapses.base import Direct, Synapses
from .synapses.delayed import DELAY_TAPS
from .synapses.dense import Dense
from .synapses.lines import Queue
from .synapses.queued import with_delays
from .types import Lengths, Signal, Values

_SYNAPSES, _FEEDBACK = ("W", "b", "delay"), ("W_rec", "delay_rec")
_NEEDS = {"W": "b", "b": "W", "delay_rec": "W_rec"}


@dataclass(frozen=True)
class Circuit:
    """What is fixed about a circuit. Its `params` say which parts it has:

    - `W` (outputs, inputs) and `b` (outputs,): synapses. Without them the input drives the neurons.
    - `delay` in ms, shaped like `W` or (inputs,): delays per synapse or per axon.
    - The settings of `neuron`, each a scalar or (outputs,). Without one, the output is the current.
    - `W_rec` (outputs, outputs): feedback, which arrives one step later.
    - `delay_rec`, shaped like `W_rec` or (outputs,): the feedback's latency instead, from `dt` to
      `max_delay_rec`.

    Any other key is refused.

    `queue` is the policy of every delay, as in `DelayLine`. `timed` says that the input has
    spike-time gradients, which a queue that drops must know.
    Inside `shard_map`, `axis` names the devices that share the neurons and their feedback.
    `delay_width` is that of the delays' gradient in ms, one step if left out.
    With `traces`, `state["traces"]` gets each step's "output" and "voltage".
    """

    neuron: Dynamics | None = None
    max_delay: float = 0.0
    dt: float = 1.0
    max_delay_rec: float = 0.0
    queue: Queue = "lossless"
    timed: bool = False
    axis: str | None = None
    traces: bool = False
    delay_width: float | None = None


def init_state(circuit: Circuit, params: Values, x: Array) -> dict[str, Any]:
    """The state at rest, for the batch `x`: that of the "synapses", "neurons" and "feedback"."""
    ensemble, typed = typed_parts(circuit, params)
    return ensemble.init_state(typed, x)._asdict()


def simulate(
    circuit: Circuit, params: Values, state: dict[str, Any], x: Signal, lengths: Lengths = None
) -> tuple[Signal, dict[str, Any]]:
    """Run `x` through the circuit. Past its length, a sample's output is 0 and its state stands.

    >>> circuit = Circuit(LeakyIntegrateAndFire())
    >>> params = {"tau_mem": 10.0, "threshold": 1.0}
    >>> spikes, state = simulate(circuit, params, init_state(circuit, params, x), x)
    """
    _check_keys("state", state, [*EnsembleState._fields, "traces"])
    before = EnsembleState._make(state[name] for name in EnsembleState._fields)
    run = partial(run_in_jax, record=circuit.traces)
    ensemble, typed = typed_parts(circuit, params)
    y, after, voltage = centred(ensemble, resume(run, ensemble, typed, before, x, lengths), lengths)
    traces = {} if voltage is None else {"traces": {"output": y, "voltage": voltage}}
    return y, after._asdict() | traces


def typed_parts(circuit: Circuit, params: Values) -> tuple[Ensemble, EnsembleParams]:
    coefficients = _check_params(circuit, params)
    if circuit.delay_width is not None:
        steps = checks.non_negative("delay_width", circuit.delay_width) / circuit.dt
        params = params | {DELAY_TAPS: slope_taps(steps)}
    synapses: Synapses = Dense() if "W" in params else Direct()
    if "delay" in params:
        synapses = _delayed(circuit, params["delay"], circuit.max_delay)
        if "W" not in params:
            identity = jnp.eye(len(params["delay"]))
            params = params | {"W": identity, "b": 0 * identity[0]}
    bias = jnp.broadcast_to(params["b"], len(params["W"])) if "W" in params else None
    typed = EnsembleParams(synapses.bind(params), bias, coefficients)
    if "W_rec" not in params:
        return Ensemble(synapses, circuit.neuron, None, circuit.axis), typed
    returning: Synapses = Dense()
    if "delay_rec" in params:
        returning = _delayed(circuit, params["delay_rec"], max(circuit.max_delay_rec, circuit.dt))
        returning = replace(
            returning, spike_time=circuit.timed or isinstance(circuit.neuron, TimedIntegrateAndFire)
        )
    ensemble = Ensemble(synapses, circuit.neuron, returning.as_feedback(), circuit.axis)
    return ensemble, typed._replace(feedback=returning.bind(params, "_rec"))


def _delayed(circuit: Circuit, delay: Array, longest: float) -> Synapses:
    per = "synapse" if jnp.ndim(delay) == 2 else "axon"
    return with_delays(
        circuit.queue, max_delay=longest, per=per, dt=circuit.dt, spike_time=circuit.timed
    )


def _check_params(circuit: Circuit, params: Values) -> Any:
    """Returns the neuron's coefficients."""
    settings, coefficients = _Settings(params), None
    if circuit.neuron is not None:
        try:
            coefficients = circuit.neuron.coefficients(settings, circuit.dt)
        except KeyError as error:
            raise ValueError(f"the neuron needs {error} in params; got {list(params)}") from None
    feedback = () if circuit.neuron is None else _FEEDBACK
    _check_keys("params", params, [*_SYNAPSES, *feedback, *settings.asked_for])
    for name, needed in _NEEDS.items():
        if name in params and needed not in params:
            raise ValueError(f"params has {name!r}, which needs {needed!r}")
    return coefficients


def _check_keys(name: str, given: Mapping[str, Any], allowed: list[str]) -> None:
    for key in given:
        checks.one_of(f"each key of {name}", key, dict.fromkeys(allowed))


class _Settings(UserDict):
    """Notes what a neuron asks for, which tells the settings of any neuron from a mistyped key."""

    def __init__(self, params: Values) -> None:
        super().__init__(params)
        self.asked_for: list[str] = []

    def __getitem__(self, name: str) -> Any:
        self.asked_for.append(name)
        return super().__getitem__(name)

    def __contains__(self, name: Any) -> bool:
        self.asked_for.append(name)
        return super().__contains__(name)
