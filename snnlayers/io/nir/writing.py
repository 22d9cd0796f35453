"""From layers to a NIR graph."""

from operator import attrgetter
from typing import Any

import nir
import numpy as np
from thinc.api import Model

from ...arrays import Host
from ...bridge.models.structure import check_layer, links, program_of, stock_kind
from ...bridge.values import get_dt, get_value, real_step
from ...core.signals.normalization import fold_normalization
from ...core.synapses.delayed import Delayed
from ...core.synapses.dense import Dense
from ...core.synapses.queued import Queued
from ...programs.encoders import PadProgram
from ...programs.ensembles import DelayedSynapseProgram, NeuronProgram
from ...programs.images import ConvProgram, FlattenProgram, PoolProgram
from ...programs.readouts import ReadoutProgram
from ...programs.spiking import SpikingProgram
from ...timing.names import kind_of, name_layers
from .conventions import TOOLS
from .neurons import Inexpressible, NeuronWriter

_WITHOUT_IT = "; export the spiking layers before it"
_LACKING = {
    "Delay": "delays",
    "LI": f"leaky integrator, as in a Readout{_WITHOUT_IT}",
    "CubaLI": f"leaky integrator{_WITHOUT_IT}",
    "CubaLIF": "synaptic current (tau_syn)",
    "Scale": "normalisation of transformed weights",
}


def write(model: Model, target: str, input_shape: Any, allows_subtraction: bool) -> nir.NIRGraph:
    layers, names = links(check_layer("model", model)), name_layers(model)
    if input_shape is None:
        first = next(iter(layers), model)
        if not first.has_dim("nI") or isinstance(program_of(first), ConvProgram):
            raise ValueError("to_nir needs input_shape, the shape of one step, for this model")
        input_shape = first.get_dim("nI")
    shape = tuple(np.ravel(input_shape).tolist())
    tool = TOOLS[target]
    neurons = NeuronWriter(tool, get_dt(model), real_step(model) / 1000, allows_subtraction)
    writer = _Writer(neurons, shape)
    for layer in layers:
        try:
            writer.add_layer(layer, names[layer.id])
        except Inexpressible as what:
            name = names[layer.id]
            raise ValueError(f"{name!r} cannot go to {tool.title}, which has no {what}") from None
    writer.then("output", nir.Output(np.array(writer.shape)))
    metadata = {"dt": neurons.step_seconds, "target": target}
    return nir.NIRGraph(writer.nodes, writer.edges, metadata=metadata)


class _Writer:
    """`ends` are the nodes whose sum is the signal so far, and `shape` is that signal's."""

    def __init__(self, neurons: NeuronWriter, shape: tuple[int, ...]) -> None:
        self.neurons, self.tool, self.shape = neurons, neurons.tool, shape
        self.nodes: dict[str, Any] = {"input": nir.Input(np.array(shape))}
        self.edges: list[tuple[str, str]] = []
        self.ends = ["input"]

    def then(self, name: str, node: Any) -> None:
        self.ends = [self._add(name, node, self.ends)]

    def add_layer(self, layer: Model, name: str) -> None:
        program = program_of(layer)
        if isinstance(program, SpikingProgram | ReadoutProgram | DelayedSynapseProgram):
            self._add_circuit(layer, name)
        elif isinstance(program, NeuronProgram):
            self.then(name, self.neurons.node(layer, self.shape))
        elif isinstance(program, ConvProgram | PoolProgram | FlattenProgram):
            self.then(name, self._spatial(layer))
            self.shape = layer.predict(np.zeros((1, 1, *self.shape), np.float32)).shape[2:]
        elif isinstance(program, PadProgram):
            raise Inexpressible("node for PadTime; add the silence to the input instead")
        elif stock_kind(layer) == "linear":
            self.then(name, nir.Affine(*(np.array(layer.get_param(p)) for p in "Wb")))
            self.shape = (layer.get_dim("nO"),)
        else:
            raise Inexpressible(f"node for {kind_of(layer)}")

    def _add(self, name: str, node: Any, sources: list[str]) -> str:
        kind = type(node).__name__
        if self.tool.nodes is not None and kind not in self.tool.nodes:
            raise Inexpressible(_LACKING.get(kind, f"{kind} node"))
        # A name becomes that of an HDF5 group, in which a slash would nest.
        name = "".join(c if c.isprintable() and c != "/" else "_" for c in name).strip(".") or "_"
        while name in self.nodes or (name == "output" and not isinstance(node, nir.Output)):
            name += "'"
        self.nodes[name] = node
        self.edges += [(source, name) for source in sources]
        return name

    def _add_circuit(self, layer: Model, name: str) -> None:
        program = program_of(layer)
        values: Any = {key: get_value(layer, key) for key in program.quantities}
        for synapses in filter(None, (program.synapses, program.feedback)):
            if isinstance(synapses, Queued):
                raise Inexpressible(f"queue={program.queue!r} that drops spikes")
            if type(synapses) not in (Dense, Delayed):
                raise Inexpressible(f"synapses like {type(synapses).__name__}")
        if getattr(program, "n_steps", None):
            raise Inexpressible("input that is held for n_steps")
        scale, normalizes = None, getattr(program, "normalize", False)
        if normalizes and program.transform is None:
            values |= {key: np.asarray(v) for key, v in fold_normalization(values).items()}  # type: ignore[arg-type]
        elif normalizes:  # folded in, the gain would undo the quantisation
            folded = fold_normalization(values | {"W": np.ones((len(values["b"]), 1), np.float32)})  # type: ignore[arg-type]
            scale, bias = np.float64(folded["W"][:, 0]), np.float64(folded["b"])
            values["b"] = bias / scale

        if program.feedback is not None and not self.tool.has_feedback:
            raise Inexpressible("feedback in its importer")
        threshold = None
        if self.tool.has_one_threshold and np.ptp(values.get("threshold", 0)):
            threshold, values["b"] = 1.0, values["b"] / values["threshold"]
            values["W"] = values["W"] / values["threshold"][:, None]

        if program.standardize:
            gain = 1 / values["input_scale"]
            self.then(f"{name}.input", nir.Affine(np.diag(gain), -gain * values["input_mean"]))
        self.ends = self._synapses(
            f"{name}.synapses", values["W"], values.get("delay"), values["b"], 0
        )
        self.shape = (len(values["W"]),)
        if scale is not None:
            self.then(f"{name}.gain", nir.Scale(scale))
        if program.neuron is not None:
            self.then(name, self.neurons.node(layer, self.shape, threshold))
        if program.feedback is not None:  # going round a cycle takes one step already
            back = self._synapses(
                f"{name}.feedback", values["W_rec"], values.get("delay_rec"), None, 1
            )
            self.edges += [(end, self.ends[0]) for end in back]

    def _synapses(
        self, name: str, weight: Host, delay: Host | None, bias: Host | None, spent: int
    ) -> list[str]:
        """A `Delay` has one value for each input, so each length of delay gets its own branch."""
        steps = (
            np.zeros(weight.shape[1]) if delay is None else np.rint(delay / self.neurons.dt) - spent
        )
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
                seconds = lags.astype(np.float64) * self.neurons.step_seconds
                sources = [self._add(f"{name}{suffix}.delay", nir.Delay(seconds), sources)]
            node = nir.Linear(part) if bias is None or ends else nir.Affine(part, bias)
            ends.append(self._add(name + suffix, node, sources))
        return ends

    def _spatial(self, layer: Model) -> Any:
        program = program_of(layer)
        if isinstance(program, FlattenProgram):  # from the end, as some importers count the batch
            return nir.Flatten(input_type=np.array(self.shape), start_dim=-len(self.shape))
        if isinstance(program, PoolProgram):
            if program.how == "Max":
                raise Inexpressible("max pooling")
            if program.how == "Sum" and any(program.padding) and self.tool.nodes is not None:
                raise Inexpressible("padding for SumPool2d")
            sizes = map(np.array, (program.size, program.stride, program.padding))
            return getattr(nir, f"{program.how}Pool2d")(*sizes)
        if layer.get_dim("nH") != layer.get_dim("nW"):
            raise Inexpressible("type checks for a kernel that is not square")
        sizes = map(np.array, attrgetter("stride", "padding", "dilation")(program.synapses))
        return nir.Conv2d(self.shape[1:], get_value(layer, "W"), *sizes, 1, get_value(layer, "b"))
