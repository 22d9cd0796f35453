"""The workloads on snnTorch, SpikingJelly, and DCLS with SpikingJelly's neurons as in its paper."""

import numpy as np
import snntorch.surrogate
import torch
from DCLS.construct.modules import Dcls1d
from spikingjelly.activation_based import functional, layer, neuron, surrogate
from torch import nn
from workloads import LEARN_RATE, TAU, report

BETA = float(np.exp(-1 / TAU))


def filled(module, **values):
    for name, value in values.items():
        parameter = getattr(module, name)
        parameter.data.copy_(torch.as_tensor(value).reshape(parameter.shape))
    return module


class Delays(nn.Module):
    def __init__(self, values, longest):
        super().__init__()
        self.longest, size = longest, longest + 1
        convolution = Dcls1d(*values["W"].shape[::-1], kernel_count=1, dilated_kernel_size=size)
        places = longest - values["delay"] - size // 2
        self.convolution = filled(
            convolution, weight=values["W"], bias=values["b"], P=places, SIG=0 * places
        )
        convolution.SIG.requires_grad = False

    def forward(self, x):
        return self.convolution(nn.functional.pad(x.permute(1, 2, 0), (self.longest, 0))).permute(
            2, 0, 1
        )


class SnnTorchNeurons(nn.Module):
    def __init__(self, values, fires):
        super().__init__()
        options = {"beta": BETA, "spike_grad": snntorch.surrogate.fast_sigmoid(10)}
        self.fires, self.cell = fires, snntorch.Leaky(**options)
        if not fires:
            self.cell = snntorch.Leaky(**options, reset_mechanism="none")
        elif "W_rec" in values:
            self.cell = snntorch.RLeaky(**options, linear_features=len(values["b"]))
            filled(self.cell.recurrent, weight=values["W_rec"], bias=0 * values["b"])

    def forward(self, x):
        self.cell.reset_mem()
        return torch.stack([self.cell(step)[0 if self.fires else 1] for step in x.unbind()])


class Integrators(nn.Module):
    def forward(self, x):
        v = 0
        return torch.stack([v := BETA * v + step for step in x.unbind()])


def jelly_neurons(values, fires):
    if not fires:
        return Integrators()
    options = {"decay_input": False, "v_reset": None, "surrogate_function": surrogate.ATan()}
    if "W_rec" not in values:
        return neuron.LIFNode(1 / (1 - BETA), step_mode="m", **options)
    width, cell = len(values["b"]), neuron.LIFNode(1 / (1 - BETA), **options)
    loop = layer.LinearRecurrentContainer(cell, width, width, step_mode="s")
    filled(loop.rc, weight=np.hstack([np.eye(width), values["W_rec"]]), bias=0 * values["b"])
    return layer.MultiStepContainer(loop)


def prepare(side, workload, layers):
    torch.set_flush_denormal(True)
    X, labels = workload.data()
    X, n_spiking = np.ascontiguousarray(X.swapaxes(0, 1)), len(layers) - workload.has_readout
    model = nn.Sequential()
    for number, values in enumerate(layers):
        fires = number < n_spiking
        values = values if fires else values | {"W": (1 - BETA) * values["W"]}
        if workload.max_delay:
            synapses = Delays(values, workload.max_delay)
        else:
            synapses = filled(
                nn.Linear(*values["W"].shape[::-1]), weight=values["W"], bias=values["b"]
            )
        neurons = (SnnTorchNeurons if side == "snnTorch" else jelly_neurons)(values, fires)
        model.append(nn.Sequential(synapses, neurons))
    optimizer = torch.optim.Adam(model.parameters(), LEARN_RATE, fused=True)

    def outputs():
        if side != "snnTorch":
            functional.reset_net(model)
        x = torch.from_numpy(X).float()
        return [x := part(x) for part in model]

    def step():
        y = outputs()[-1]
        if workload.has_readout:
            y = nn.functional.cross_entropy(y.softmax(-1).sum(0), torch.from_numpy(labels))
        optimizer.zero_grad()
        y.mean().backward()
        optimizer.step()

    return step, lambda: [y.detach().mean() for y in outputs()[:n_spiking]]


if __name__ == "__main__":
    report(prepare)
