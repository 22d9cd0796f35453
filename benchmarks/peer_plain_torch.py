"""The workloads in PyTorch alone, on its accelerator if it has one."""

import numpy as np
import torch
from torch.nn import functional
from workloads import LEARN_RATE, TAU, report

BETA = float(np.exp(-1 / TAU))
DEVICE = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def synapses(workload, p, x):
    if not workload.max_delay:
        return functional.linear(x, p["W"], p["b"])
    lags = torch.arange(workload.max_delay, -1, -1, device=DEVICE)
    taps = p["W"][..., None] * (-0.5 * ((lags - p["delay"][..., None]) / 0.3) ** 2).softmax(-1)
    padded = functional.pad(x.permute(1, 2, 0), (workload.max_delay, 0))
    return functional.conv1d(padded, taps, p["b"]).permute(2, 0, 1)


def neurons(p, currents, fires):
    v, spikes, outputs = 0, torch.zeros_like(currents[0]), []
    for current in currents.unbind():
        v = BETA * v + current + (spikes @ p["W_rec"].T if "W_rec" in p else 0)
        if fires:
            smooth = (v - 1) / (1 + 10 * (v - 1).abs())
            spikes = smooth + ((v >= 1).float() - smooth).detach()
            v = v - spikes
        outputs.append(spikes if fires else (1 - BETA) * v)
    return torch.stack(outputs)


def prepare(side, workload, layers):
    torch.set_flush_denormal(True)
    X, labels = workload.data()
    X = X if workload.is_held else np.ascontiguousarray(X.swapaxes(0, 1))
    params = [
        {k: torch.tensor(v, device=DEVICE, requires_grad=True) for k, v in p.items()}
        for p in layers
    ]
    optimizer = torch.optim.Adam([v for p in params for v in p.values()], LEARN_RATE, fused=True)

    def outputs():
        """The spiking layers' outputs, and last the logits."""
        x = torch.from_numpy(X).to(DEVICE).float()
        if workload.is_held:
            current = synapses(workload, params[1], synapses(workload, params[0], x).relu())
            rates = neurons({}, current.expand(workload.n_steps, -1, -1), True).mean(0)
            return [rates, synapses(workload, params[2], rates)]
        found = [x := neurons(p, synapses(workload, p, x), p is not params[-1]) for p in params]
        return [*found[:-1], found[-1].softmax(-1).sum(0)]

    def step():
        loss = functional.cross_entropy(outputs()[-1], torch.from_numpy(labels).to(DEVICE))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return params[-1]["b"].sum().item()  # which waits for the device

    return step, lambda: [y.detach().mean() for y in outputs()[:-1]]


if __name__ == "__main__":
    report(prepare)
