"""A layer's neurons as the NIR node under which a tool fires as they do."""

from dataclasses import dataclass
from typing import Any

import nir
import numpy as np
from thinc.api import Model

from ... import core
from ...arrays import Host
from ...bridge.models.structure import program_of
from ...bridge.values import get_value
from ...programs.readouts import ReadoutProgram
from .conventions import TIE_MARGIN, Tool

_KNOWN_DYNAMICS = (core.LeakyIntegrator, core.LeakyIntegrateAndFire, core.TimedIntegrateAndFire)
_NO_LEAK = 1e12  # steps, in which float32 cannot tell the decay from 1


class Inexpressible(Exception):
    """Says what the target lacks."""


@dataclass(frozen=True)
class NeuronWriter:
    """A step is `dt` in the layers' own times, and really lasts `step_seconds`."""

    tool: Tool
    dt: float
    step_seconds: float
    allows_any_reset: bool

    def node(self, layer: Model, shape: tuple[int, ...], threshold: float | None = None) -> Any:
        """`threshold` replaces the layer's own, if the weights have taken those over."""
        program = program_of(layer)
        dynamics, size = program.neuron.dynamics, int(np.prod(shape))
        if type(dynamics) not in _KNOWN_DYNAMICS:
            raise Inexpressible(f"neuron like {type(dynamics).__name__}")
        values = {name: get_value(layer, name) for name in program.neuron.settings}
        values |= {} if threshold is None else {"threshold": np.asarray(threshold)}
        values = {
            k: np.broadcast_to(v, size).reshape(shape).astype(float) for k, v in values.items()
        }
        for name in ("refractory", "tau_rise"):
            if name in values and values[name].any():
                raise Inexpressible(name)
        if "threshold" not in values:
            return self._integrator(program, values)

        if len(shape) > 1 and not self.tool.has_image_neurons:
            raise Inexpressible("neurons on images that its importer runs rightly")
        metadata = self._reset(dynamics.reset)
        if "tau_mem" not in values and "IF" not in (self.tool.nodes or ("IF",)):
            values["tau_mem"] = np.full(shape, _NO_LEAK * self.dt)
        kind, fields, gain = self._membrane(values)
        fields["v_threshold"] = values["threshold"] * gain
        fields["v_threshold"] *= 1 if self.tool.fires_at_threshold else 1 - TIE_MARGIN
        if self.tool.nodes is not None:  # PyTorch would go on in float64
            fields = {name: value.astype(np.float32) for name, value in fields.items()}
        if self.tool.has_one_threshold and np.ptp(fields["v_threshold"]):
            raise Inexpressible("threshold for each neuron; make them part of a SpikingLayer")
        return kind(**fields, v_reset=0 * fields["r"], metadata=metadata)

    def _membrane(self, values: dict[str, Host]) -> tuple[Any, dict[str, Host], Any]:
        """A firing node's kind and fields, and how many times our voltage its own is.

        Importers ignore `r`, or insist on one value of it. So it gets that value, and the
        threshold makes up the difference, which leaves the weights as they are.
        """
        ones = np.ones_like(values["threshold"])
        if "tau_mem" not in values:
            return nir.IF, {"r": ones}, 1
        tau, share = self._leak(values["tau_mem"])
        if "tau_syn" not in values:
            r, gain = (ones, share) if self.tool.scales_input else (1 / share, 1)
            return nir.LIF, {"tau": tau, "r": r, "v_leak": 0 * ones}, gain
        (tau_syn, let_in), step = self._leak(values["tau_syn"]), self.tool.step or self.step_seconds
        fields = {"tau_mem": tau, "tau_syn": tau_syn, "r": tau / step, "w_in": tau_syn / step}
        gain = fields["r"] * share * fields["w_in"] * let_in / self.dt
        return nir.CubaLIF, fields | {"v_leak": 0 * ones}, gain

    def _integrator(self, program: Any, values: dict[str, Host]) -> Any:
        """Its output is the voltage, so `r` must make up for the share of input that is let in."""
        tau, share = self._leak(values["tau_mem"])
        zeros = np.zeros_like(tau)
        if isinstance(program, ReadoutProgram):
            metadata = {"reduce": program.reduce or "", "softmax": int(program.normalize_outputs)}
            return nir.LI(tau=tau, r=zeros + 1, v_leak=zeros, metadata=metadata)
        if "tau_syn" not in values:
            return nir.LI(tau=tau, r=1 / share, v_leak=zeros)
        tau_syn, let_in = self._leak(values["tau_syn"])
        return nir.CubaLI(tau_syn, tau, r=self.dt / share, v_leak=zeros, w_in=1 / let_in)

    def _leak(self, tau: Host) -> tuple[Host, Host]:
        """The time constant to write, and the share that is lost in a step."""
        steps = tau / self.dt
        return self.tool.time_constant(steps, self.step_seconds), -np.expm1(-1 / steps)

    def _reset(self, reset: str) -> dict[str, str]:
        if reset == self.tool.reset:
            return {}
        if self.allows_any_reset:
            return {"reset": reset}
        what = "reset by subtraction" if self.tool.reset == "zero" else f"reset={reset!r}"
        advice = f'{what} in its graphs. Train with reset="{self.tool.reset}"'
        if self.tool.nodes is None:
            advice += ", or pass subtract_as_metadata=True to write it for from_nir alone"
        raise Inexpressible(advice)
