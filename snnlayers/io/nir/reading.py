"""From a NIR graph to layers."""

from dataclasses import dataclass
from typing import Any

import nir
import numpy as np
from thinc.api import Model, chain, noop

from ...arrays import Host
from ...bridge.models.structure import program_of
from ...bridge.values import set_value, shape_of
from ...layers.conv2d import Conv2d
from ...layers.delayed_synapse import DelayedSynapse
from ...layers.neurons.building import init_settings
from ...layers.neurons.integrate_and_fire import IF
from ...layers.neurons.li import LI
from ...layers.neurons.lif import LIF
from ...layers.readout import Readout
from ...layers.shaping import pooling
from ...layers.spiking_layer import SpikingLayer
from .dialects import Dialect
from .graphs import LinearMap, dense, refusal, stages

_NEURONS = (nir.LIF, nir.CubaLIF, nir.IF, nir.LI, nir.CubaLI)


class _Unrunnable(Exception):
    pass


@dataclass
class Reader:
    dialect: Dialect
    width: int = 1
    """That of the signal so far, for a node that has one value for all its neurons."""

    def __post_init__(self) -> None:
        self.dt = self.dialect.dt

    def read(self, graph: nir.NIRGraph) -> Model:
        layers: list[Model] = []
        row = stages(graph, self.dt)
        self.width = int(np.prod(next(iter(graph.inputs.values())).output_type["output"]))
        for name, node, incoming in row:
            self.width = incoming.width or self.width
            try:
                made = self._layers(name, node, incoming)
            except (_Unrunnable, ValueError) as why:
                raise refusal(name, node, str(why)) from None
            if made:
                made[-1].name = name
            layers += made
        return chain(*layers) if len(layers) > 1 else next(iter(layers), noop())

    def _layers(self, name: str, node: Any, incoming: LinearMap) -> list[Model]:
        if isinstance(node, _NEURONS):
            return [self._population(name, node, incoming)]
        own = [] if isinstance(node, nir.Output) else [_spatial(node)]
        if incoming.is_identity():
            return own
        if name in incoming.sources or own:
            raise _Unrunnable("a linear node or a cycle leads into it")
        weight, steps = _merge(incoming, incoming.sources.pop(), self.width)
        layer = DelayedSynapse(
            *weight.shape, max_delay=steps.max() * self.dt, per=_per(steps), dt=self.dt
        )
        return [_filled(layer, W=weight, b=incoming.bias, delay=steps * self.dt)]

    def _population(self, name: str, node: Any, incoming: LinearMap) -> Model:
        factory, settings, gain, bias = self._neuron(node)
        if settings.get("reset") == "zero_delayed":
            settings["reset"] = "zero"
            # All of snnTorch's neurons but its plainest then lose that next step's input.
            if "tau_syn" in settings or name in incoming.sources:
                settings["refractory"] = self.dt
        is_readout = "reduce" in node.metadata and isinstance(node, nir.LI)
        stands_alone = incoming.is_identity() and not bias.any() and not is_readout
        # With no weights to fold the gain into, the threshold takes it.
        if "threshold" in settings and (gain > 0).all() and (stands_alone or self.dialect.is_ours):
            settings["threshold"] = settings["threshold"] / gain
            gain, bias = np.ones_like(gain), bias / gain
        if stands_alone and np.allclose(gain, 1, rtol=1e-7):
            return factory(**settings, dt=self.dt)
        if np.ndim(node.r) > 1 and gain.ndim:
            raise _Unrunnable("on images, neurons take no leak voltage, gain, linear node or cycle")

        if gain.ndim and incoming.width not in (None, len(gain)):
            raise _Unrunnable(f"it has {len(gain)} neurons, and gets {incoming.width} inputs")
        gain, bias = (np.broadcast_to(value, gain.shape or self.width) for value in (gain, bias))
        weight, steps = _merge(incoming, (incoming.sources - {name}).pop(), len(gain))
        options = {"max_delay": steps.max() * self.dt, "dt": self.dt}
        if is_readout:
            share = -np.expm1(-self.dt / settings["tau_mem"])
            gain, bias = gain / share, bias / share
        values = {"W": weight * gain[:, None], "b": incoming.bias * gain + bias}
        delays = {"delay": steps} if steps.any() else {}
        if name in incoming.sources:
            weight, steps = _merge(incoming, name, len(gain))
            values["W_rec"], options["recurrent"] = weight * gain[:, None], True
            if steps.any():
                delays["delay_rec"] = steps + 1
                options["recurrent_delay"] = self.dt, (steps.max() + 1) * self.dt
        if is_readout and "W_rec" not in values:
            options |= {
                "reduce": node.metadata["reduce"] or None,
                "normalize_outputs": bool(node.metadata["softmax"]),
            }
            layer = Readout(*values["W"].shape, tau_mem=settings["tau_mem"], **options)
        else:
            per = "axon" if delays and all(d.ndim == 1 for d in delays.values()) else "synapse"
            layer = SpikingLayer(*values["W"].shape, neuron=factory(**settings), per=per, **options)
        init_settings(layer)
        return _filled(layer, **values, **{key: lags * self.dt for key, lags in delays.items()})

    def _neuron(self, node: Any) -> tuple[Any, dict[str, Any], Host, Host]:
        """A factory with its settings, and the gain and the bias that its input needs."""

        def field(name: str) -> Host:
            value = getattr(node, name, None)
            values = np.broadcast_to(0 if value is None else value, np.shape(node.r)).astype(float)
            return values.reshape(()) if values.size == 1 else values.ravel()

        # Voltages are counted from `v_reset`, where a neuron therefore starts.
        gain, rest, settings = field("r"), field("v_leak") - field("v_reset"), dict[str, Any]()
        if hasattr(node, "v_threshold"):
            above = 1 + self.dialect.margin
            settings["threshold"] = (field("v_threshold") - field("v_reset")) * above
            written = node.metadata.get("reset", self.dialect.usual_reset)
            settings["reset"] = self.dialect.reset or written
            if not (settings["threshold"] > 0).all():
                raise _Unrunnable("v_threshold must lie above v_reset")
        if isinstance(node, nir.IF):
            return IF, settings, gain, 0 * gain
        factory, has_synapse = LIF if settings else LI, hasattr(node, "tau_syn")
        settings["tau_mem"], share = self._decay(field("tau_mem" if has_synapse else "tau"))
        if not has_synapse:
            return factory, settings, gain * share, rest * share
        if rest.any():
            raise _Unrunnable("v_leak must equal v_reset where there is a synaptic current")
        settings["tau_syn"], let_in = self._decay(field("tau_syn"))
        let_in = np.ones_like(let_in) if self.dialect.has_current_jumps else field("w_in") * let_in
        return factory, settings, gain * share * let_in / self.dt, rest

    def _decay(self, tau: Host) -> tuple[Host, Host]:
        """The time constant in ms that decays as `method` does, and the share lost in a step."""
        if not (tau > 0).all():
            raise _Unrunnable("its time constants must be above 0")
        steps = tau / self.dialect.step
        if self.dialect.method == "exact":
            return steps * self.dt, -np.expm1(-1 / steps)
        if (steps < 1 - 1e-6).any():
            raise _Unrunnable(
                f'method="euler" overshoots for a time constant below dt={self.dt:g} ms'
            )
        return -self.dt / np.log1p(-np.minimum(1 / steps, 1 - 1e-15)), 1 / steps


def _merge(incoming: LinearMap, source: str, width: int) -> tuple[Host, Host]:
    """One weight and one lag for each synapse, or one lag for each input if that says as much."""
    parts = {lag: dense(m, width) for (key, lag), m in incoming.terms.items() if key == source}
    if np.any(sum(part != 0 for part in parts.values()) > 1):
        raise _Unrunnable(f"a neuron of {source!r} reaches one of its own with several delays")
    weight: Any = sum(parts.values())
    steps: Any = sum(lag * (part != 0) for lag, part in parts.items())
    by_input = steps.max(axis=0)
    return weight, by_input if ((steps == by_input) | (weight == 0)).all() else steps


def _per(steps: Host) -> str:
    return "axon" if steps.ndim == 1 else "synapse"


def _filled(layer: Model, **values: Any) -> Model:
    for name, value in values.items():
        shape: Any = shape_of(layer, program_of(layer).quantities[name])
        set_value(layer, name, np.broadcast_to(value, shape))
    return layer


def _spatial(node: Any) -> Model:
    if isinstance(node, nir.SumPool2d | nir.AvgPool2d):
        size, stride, padding = (
            np.asarray(v).tolist() for v in (node.kernel_size, node.stride, node.padding)
        )
        return getattr(pooling, type(node).__name__)(size, stride=stride, padding=padding)
    if isinstance(node, nir.Flatten):
        shape = node.output_type["output"]
        if shape is not None and len(shape) > 1 and node.start_dim:
            raise _Unrunnable("it must flatten all of a step")
        return pooling.Flatten()
    if not isinstance(node, nir.Conv2d):
        raise _Unrunnable("snnlayers has no such layer")
    if node.groups != 1:
        raise _Unrunnable("groups must be 1")
    size, padding = node.weight.shape[2:], node.padding
    if isinstance(padding, str):
        reach = (np.array(size) - 1) * node.dilation * (padding == "same")
        if (reach % 2).any() or (padding == "same" and np.any(np.asarray(node.stride) != 1)):
            raise _Unrunnable('padding="same" needs an odd kernel and a stride of 1')
        padding = reach // 2
    sizes = {"stride": node.stride, "padding": padding, "dilation": node.dilation}
    layer = Conv2d(
        *node.weight.shape[:2],
        kernel_size=size,
        **{k: np.asarray(v).tolist() for k, v in sizes.items()},
    )
    return _filled(layer, W=node.weight, b=0 if node.bias is None else node.bias)
