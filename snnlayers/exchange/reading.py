"""From a NIR graph to layers."""

from dataclasses import dataclass
from typing import Any

import nir
import numpy as np
from thinc.api import Model, chain, noop

from ..bridge.host import Host
from ..bridge.values import set_value
from ..layers import pooling
from ..layers.conv2d import Conv2d
from ..layers.delayed_synapse import DelayedSynapse
from ..layers.integrate_and_fire import IF
from ..layers.li import LI
from ..layers.lif import LIF
from ..layers.neuron_parts import init_settings
from ..layers.readout import Readout
from ..layers.spiking_layer import SpikingLayer
from .graphs import LinearMap, dense, refusal, stages

_NEURONS = (nir.LIF, nir.CubaLIF, nir.IF, nir.LI, nir.CubaLI)


class _Unrunnable(Exception):
    pass


@dataclass
class Reader:
    dt: float
    method: str
    reset: str | None

    def read(self, graph: Any) -> Model:
        if not isinstance(graph, nir.NIRGraph):
            raise TypeError(f"graph must be a nir.NIRGraph, as nir.read gives; got {graph!r}")
        layers: list[Model] = []
        for name, node, incoming in stages(graph, self.dt):
            try:
                made = self._layers(name, node, incoming)
            except _Unrunnable as why:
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
        width = int(np.prod(node.input_type["input"]))
        weight, steps = _merge(incoming, incoming.sources.pop(), width)
        layer = DelayedSynapse(
            *weight.shape, max_delay=steps.max() * self.dt, per=_per(steps), dt=self.dt
        )
        return [_filled(layer, W=weight, b=incoming.bias, delay=steps * self.dt)]

    def _population(self, name: str, node: Any, incoming: LinearMap) -> Model:
        factory, settings, gain, bias = self._neuron(node)
        is_readout = "reduce" in node.metadata and isinstance(node, nir.LI)
        if incoming.is_identity() and not bias.any() and not is_readout:
            # With no weights to fold the gain into, the threshold takes it.
            if "threshold" in settings and (gain > 0).all():
                return factory(**settings | {"threshold": settings["threshold"] / gain}, dt=self.dt)
            if np.allclose(gain, 1, rtol=1e-7):
                return factory(**settings, dt=self.dt)
        if np.ndim(node.r) > 1:
            raise _Unrunnable("on images, neurons take no leak voltage, gain, linear node or cycle")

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
            return (
                np.broadcast_to(0 if value is None else value, np.shape(node.r))
                .ravel()
                .astype(float)
            )

        # Voltages are counted from `v_reset`, where a neuron therefore starts.
        gain, rest, settings = field("r"), field("v_leak") - field("v_reset"), dict[str, Any]()
        if hasattr(node, "v_threshold"):
            settings["threshold"] = field("v_threshold") - field("v_reset")
            settings["reset"] = self.reset or node.metadata.get("reset", "zero")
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
        return factory, settings, gain * share * field("w_in") * let_in / self.dt, rest

    def _decay(self, seconds: Host) -> tuple[Host, Host]:
        """The time constant in ms that decays as `method` does, and the share lost in a step."""
        if not (seconds > 0).all():
            raise _Unrunnable("its time constants must be above 0")
        steps = 1000 * seconds / self.dt
        if self.method == "exact":
            return 1000 * seconds, -np.expm1(-1 / steps)
        if (steps < 1 - 1e-6).any():
            raise _Unrunnable(
                f'method="euler" overshoots for a time constant below dt={self.dt:g} ms'
            )
        return -self.dt / np.log(np.maximum(1 - 1 / steps, 1e-300)), 1 / steps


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
        shape = [layer.get_dim(dim) for dim in layer.attrs["program"].quantities[name].dims]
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
