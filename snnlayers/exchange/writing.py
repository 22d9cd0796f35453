"""From layers to a NIR graph."""

from typing import Any

import nir
import numpy as np
from thinc.api import Model

from .. import core
from ..bridge.host import Host
from ..bridge.structure import check_layer, links, stock_kind
from ..bridge.values import get_dt, get_value, real_step
from ..core.normalization import fold_normalization
from ..layers.conv2d import ConvProgram
from ..layers.delayed_synapse import DelayedSynapseProgram
from ..layers.neuron_parts import NeuronProgram
from ..layers.pooling import FlattenProgram, PoolProgram
from ..layers.readout import ReadoutProgram
from ..layers.spiking_program import SpikingProgram
from ..timing.names import kind_of, name_layers

_KNOWN_DYNAMICS = (core.LeakyIntegrator, core.LeakyIntegrateAndFire, core.TimedIntegrateAndFire)


def write(model: Model, input_shape: Any, allows_subtraction: bool) -> nir.NIRGraph:
    layers, names = links(check_layer("model", model)), name_layers(model)
    if input_shape is None:
        first = next(iter(layers), model)
        if not first.has_dim("nI") or isinstance(first.attrs.get("program"), ConvProgram):
            raise ValueError("to_nir needs input_shape, the shape of one step, for this model")
        input_shape = first.get_dim("nI")
    shape = tuple(np.ravel(input_shape).tolist())
    writer = _Writer(get_dt(model), real_step(model) / 1000, shape, allows_subtraction)
    for layer in layers:
        try:
            writer.add_layer(layer, names[layer.id])
        except _Inexpressible as what:
            raise ValueError(f"{names[layer.id]!r} cannot go to NIR, which has no {what}") from None
    writer.then("output", nir.Output(np.array(writer.shape)))
    return nir.NIRGraph(writer.nodes, writer.edges, metadata={"dt": writer.step_seconds})


class _Inexpressible(Exception):
    pass


class _Writer:
    """`ends` are the nodes whose sum is the signal so far, and `shape` is that signal's.

    A step is `dt` in the layers' own times, and really lasts `step_seconds`.
    """

    def __init__(
        self, dt: float, step_seconds: float, shape: tuple[int, ...], allows_subtraction: bool
    ) -> None:
        self.dt, self.step_seconds = dt, step_seconds
        self.shape, self.allows_subtraction = shape, allows_subtraction
        self.nodes: dict[str, Any] = {"input": nir.Input(np.array(shape))}
        self.edges: list[tuple[str, str]] = []
        self.ends = ["input"]

    def then(self, name: str, node: Any) -> None:
        self.ends = [self._add(name, node, self.ends)]

    def add_layer(self, layer: Model, name: str) -> None:
        program = layer.attrs.get("program")
        if isinstance(program, SpikingProgram | ReadoutProgram | DelayedSynapseProgram):
            self._add_circuit(layer, name)
        elif isinstance(program, NeuronProgram):
            self.then(name, self._neurons(layer))
        elif isinstance(program, ConvProgram | PoolProgram | FlattenProgram):
            self.then(name, self._spatial(layer))
            self.shape = layer.predict(np.zeros((1, 1, *self.shape), np.float32)).shape[2:]
        elif stock_kind(layer) == "linear":
            self.then(name, nir.Affine(*(np.array(layer.get_param(p)) for p in "Wb")))
            self.shape = (layer.get_dim("nO"),)
        else:
            raise _Inexpressible(f"node for {kind_of(layer)}")

    def _add(self, name: str, node: Any, sources: list[str]) -> str:
        # A name becomes that of an HDF5 group, in which a slash would nest.
        name = "".join(c if c.isprintable() and c != "/" else "_" for c in name).strip(".") or "_"
        while name in self.nodes or (name == "output" and not isinstance(node, nir.Output)):
            name += "'"
        self.nodes[name] = node
        self.edges += [(source, name) for source in sources]
        return name

    def _add_circuit(self, layer: Model, name: str) -> None:
        program = layer.attrs["program"]
        values: Any = {key: get_value(layer, key) for key in program.quantities}
        if program.queue != "lossless" and values.keys() & {"delay", "delay_rec"}:
            raise _Inexpressible(f"queue={program.queue!r} that drops spikes")
        if getattr(program, "n_steps", None):
            raise _Inexpressible("input that is held for n_steps")
        scale = None
        if "norm_gain" in values and program.transform is None:
            values |= {key: np.asarray(v) for key, v in fold_normalization(values).items()}  # type: ignore[arg-type]
        elif "norm_gain" in values:  # folded in, the gain would undo the quantisation
            folded = fold_normalization(values | {"W": np.ones((len(values["b"]), 1), np.float32)})  # type: ignore[arg-type]
            scale, bias = np.float64(folded["W"][:, 0]), np.float64(folded["b"])
            values["b"] = bias / scale

        self.ends = self._synapses(
            f"{name}.synapses", values["W"], values.get("delay"), values["b"], 0
        )
        self.shape = (len(values["W"]),)
        if scale is not None:
            self.then(f"{name}.gain", nir.Scale(scale))
        if program.circuit.neuron is not None:
            self.then(name, self._neurons(layer))
        if "W_rec" in values:  # going round a cycle takes one step already
            back = self._synapses(
                f"{name}.feedback", values["W_rec"], values.get("delay_rec"), None, 1
            )
            self.edges += [(end, self.ends[0]) for end in back]

    def _synapses(
        self, name: str, weight: Host, delay: Host | None, bias: Host | None, spent: int
    ) -> list[str]:
        """A `Delay` has one value for each input, so each length of delay gets its own branch."""
        steps = np.zeros(weight.shape[1]) if delay is None else np.rint(delay / self.dt) - spent
        branches = {"": (steps, weight)}
        if steps.ndim == 2:
            lengths = np.unique(steps[weight != 0]) if weight.any() else np.zeros(1)
            branches = {
                f".{k:.0f}": (np.full(weight.shape[1], k), weight * (steps == k)) for k in lengths
            }
        ends: list[str] = []
        for suffix, (lags, part) in branches.items():
            sources = self.ends
            if lags.any():
                seconds = lags.astype(np.float64) * self.step_seconds
                sources = [self._add(f"{name}{suffix}.delay", nir.Delay(seconds), sources)]
            node = nir.Linear(part) if bias is None or ends else nir.Affine(part, bias)
            ends.append(self._add(name + suffix, node, sources))
        return ends

    def _neurons(self, layer: Model) -> Any:
        program = layer.attrs["program"]
        dynamics, names = program.neuron.dynamics, program.neuron.settings
        if type(dynamics) not in _KNOWN_DYNAMICS:
            raise _Inexpressible(f"neuron like {type(dynamics).__name__}")
        size = int(np.prod(self.shape))
        values = {
            name: np.broadcast_to(get_value(layer, name), size)
            .reshape(self.shape)
            .astype(np.float64)
            for name in names
        }
        for name in ("refractory", "tau_rise"):
            if name in values and values[name].any():
                raise _Inexpressible(name)
        zeros, fields = np.zeros(self.shape), self._firing(dynamics, values)
        if "tau_mem" not in values:
            return nir.IF(r=zeros + 1, **fields)

        # NIR lets in only a share `1 - exp(-dt / tau)` of a step's input. `r` makes it up.
        seconds = self.step_seconds / self.dt
        tau, share = values["tau_mem"] * seconds, -np.expm1(-self.dt / values["tau_mem"])
        if isinstance(program, ReadoutProgram):
            metadata = {"reduce": program.reduce or "", "softmax": int(program.normalize_outputs)}
            return nir.LI(tau=tau, r=zeros + 1, v_leak=zeros, metadata=metadata)
        if "tau_syn" not in values:
            return (nir.LIF if fields else nir.LI)(tau=tau, r=1 / share, v_leak=zeros, **fields)
        fields |= {
            "tau_syn": values["tau_syn"] * seconds,
            "w_in": -1 / np.expm1(-self.dt / values["tau_syn"]),
        }
        kind = nir.CubaLIF if "v_threshold" in fields else nir.CubaLI
        return kind(tau_mem=tau, r=self.dt / share, v_leak=zeros, **fields)

    def _firing(self, dynamics: Any, values: dict[str, Host]) -> dict[str, Any]:
        if "threshold" not in values:
            return {}
        subtracts = dynamics.reset == "subtract"
        if subtracts and not self.allows_subtraction:
            raise _Inexpressible(
                'reset by subtraction. Train with reset="zero", or pass subtract_as_metadata=True '
                "to write it as metadata, which from_nir honours and other programs do not"
            )
        metadata = {"reset": "subtract"} if subtracts else {}
        return {
            "v_threshold": values["threshold"],
            "v_reset": np.zeros(self.shape),
            "metadata": metadata,
        }

    def _spatial(self, layer: Model) -> Any:
        program = layer.attrs["program"]
        if isinstance(program, FlattenProgram):
            return nir.Flatten(input_type=np.array(self.shape), start_dim=0, end_dim=-1)
        if isinstance(program, PoolProgram):
            if program.how == "Max":
                raise _Inexpressible("max pooling")
            sizes = map(np.array, (program.size, program.stride, program.padding))
            return getattr(nir, f"{program.how}Pool2d")(*sizes)
        if layer.get_dim("nH") != layer.get_dim("nW"):
            raise _Inexpressible("type checks for a kernel that is not square")
        sizes = map(np.array, (program.stride, program.padding, program.dilation))
        return nir.Conv2d(self.shape[1:], get_value(layer, "W"), *sizes, 1, get_value(layer, "b"))
