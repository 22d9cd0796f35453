"""The PyTorch peers' times for the features in `features.py` that are not plain layers."""

import json

import torch
from snntorch import spikegen
from spikingjelly.activation_based import functional, layer, neuron
from workloads import median_ms


def convolution():
    X, labels = torch.rand(30, 16, 2, 34, 34) < 0.02, torch.arange(16) % 10
    model = torch.nn.Sequential()
    for channels in ((2, 12), (12, 32)):
        cell = neuron.LIFNode(10.0, decay_input=False, v_reset=None)
        model.extend([layer.Conv2d(*channels, 5), cell, layer.AvgPool2d(2)])
    model.extend([layer.Flatten(), layer.Linear(800, 10)])
    functional.set_step_mode(model, "m")
    optimizer = torch.optim.Adam(model.parameters(), 1e-5, fused=True)

    def step():
        functional.reset_net(model)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(X.float()).mean(0), labels).backward()
        optimizer.step()

    return step


if __name__ == "__main__":
    torch.set_flush_denormal(True)
    images = torch.rand(256, 784)
    steps = {
        "convolution, SpikingJelly": convolution(),
        "rate code, snnTorch": lambda: spikegen.rate(images, 25),
        "latency code, snnTorch": lambda: spikegen.latency(images, 25, normalize=True, linear=True),
    }
    print(json.dumps({name: median_ms(step) for name, step in steps.items()}))
