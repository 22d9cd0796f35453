"""The documented equations as plain float64 loops, and small helpers."""

import itertools
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np

import snnlayers
from snnlayers import set_value


def lif(x, tau_mem=10, tau_syn=None, threshold=1, reset="subtract", refractory=0, dt=1):
    """One neuron's spikes."""
    voltage, current, wait, spikes = 0.0, 0.0, 0, []
    for drive in x:
        if tau_syn is not None:
            current = np.exp(-dt / tau_syn) * current + drive
            drive = current * dt
        if wait:
            wait -= 1
            spikes.append(0)
            continue
        voltage = np.exp(-dt / tau_mem) * voltage + drive
        spikes.append(int(voltage >= threshold))
        if spikes[-1]:
            voltage = voltage - threshold if reset == "subtract" else 0.0
            wait = round(refractory / dt)
    return spikes


def delayed(x, weight, steps):
    y = np.zeros((*x.shape[:2], len(weight)))
    for (o, i), k in np.ndenumerate(steps):
        for t in range(k, x.shape[1]):
            y[:, t, o] += weight[o, i] * x[:, t - k, i]
    return y


def delay_gradient(x, weight, steps, dy, dt=1, width=1):
    """The error times the slope of what each synapse delivers, which is mirrored after its end."""
    lags = np.arange(-8 * width, 8 * width + 1)
    taps = lags * np.exp(-((lags / width) ** 2) / 2) * (np.abs(lags) <= max(5, 3.5 * width))
    taps /= (lags * taps).sum()
    n_steps, gradient = x.shape[1], np.zeros(weight.shape)
    for (o, i), k in np.ndenumerate(steps):
        for t, (lag, tap) in itertools.product(range(n_steps), zip(lags, taps, strict=True)):
            arrival = t + lag if t + lag < n_steps else 2 * n_steps - 1 - t - lag
            if arrival >= k:
                gradient[o, i] -= weight[o, i] / dt * tap * x[:, arrival - k, i] @ dy[:, t, o]
    return gradient


def spikes(*shape, rate=0.2):
    return (np.random.random(shape) < rate).astype(np.float32)


def noise(*shape):
    return np.random.standard_normal(shape).astype(np.float32)


def with_values(layer, **values):
    layer.initialize()
    for name, value in values.items():
        set_value(layer, name, value)
    return layer


def take_gradients(model):
    """Copies of all gradients, in a fixed order. They are cleared."""
    gradients = []
    for node in model.walk():
        for name in node.grad_names:
            gradients.append(node.get_grad(name).copy())
            node.get_grad(name)[:] = 0
    return gradients


def assert_all_close(actual, expected, tolerance=1e-4):
    assert len(actual) == len(expected) > 0
    for left, right in zip(actual, expected, strict=True):
        scale = max(np.abs(right).max(initial=0), 1e-3)
        np.testing.assert_allclose(left, right, atol=tolerance * scale, rtol=0)


def run_python(code, *args, env=None):
    command = [sys.executable, "-c", code, *map(str, args)]
    result = subprocess.run(command, capture_output=True, text=True, env=env, timeout=600)
    assert result.returncode == 0, result.stderr
    return result


class Synapse:
    """One synapse's queue, as a list of the steps at which its spikes are due."""

    def __init__(self, steps, queue):
        self.steps, self.queue, self.due, self.dropped = steps, queue, [], 0

    def step(self, t, fires):
        """Queue a new spike, and say whether one leaves."""
        room = {"lossless": np.inf, "newest": 1, "oldest": 1}.get(self.queue, self.queue)
        if fires and len(self.due) >= room:
            self.dropped += 1
            if self.queue == "newest":
                self.due = [t + self.steps]
        elif fires:
            self.due.append(t + self.steps)
        leaves = t in self.due
        self.due = [step for step in self.due if step != t]
        return leaves


def traced_bytes():
    """What the package's own code holds, without what pytest's threads allocate meanwhile."""
    # Python's bounded cache of attribute names keeps a varying number that JAX made in our calls.
    (sys._clear_internal_caches if sys.version_info >= (3, 13) else sys._clear_type_cache)()
    own = tracemalloc.Filter(True, str(Path(snnlayers.__file__).parent / "*"))
    return sum(trace.size for trace in tracemalloc.take_snapshot().filter_traces([own]).traces)
