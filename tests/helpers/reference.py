"""Models whose outputs, gradients and trained values are stored in fixtures/reference.npz.

Run as a script, this writes that file. Do so only when the mathematics is meant to change.
"""

from pathlib import Path

import numpy as np
import plain
from thinc.api import Adam, LayerNorm, Relu, Softmax, chain, fix_random_seed, residual

import snnlayers as snn

FILE = Path(__file__).parents[1] / "fixtures/reference.npz"


def spike_time_neuron():
    return snn.LIF(tau_syn=2, refractory=1, gradient="spike_time", learn="tau_mem")


def regularised():
    neuron = snn.AdLIF(learn=["coupling", "threshold"])
    layer = snn.SpikingLayer(5, neuron=neuron, normalize=True, dropout=0.3, mask=np.tri(5, 4))
    return snn.transform_weights(snn.add_rate_penalty(layer), snn.Quantize(4))


SEQUENCE, ROWS, FRAMES = (3, 14, 4), (6, 4), (2, 5, 2, 6, 6)
CASES = {
    "delays": (lambda: snn.SpikingLayer(5, max_delay=4, recurrent=True), SEQUENCE),
    "feedback delays": (lambda: snn.SpikingLayer(5, recurrent_delay=(1, 4)), SEQUENCE),
    "axons in segments": (
        lambda: snn.SpikingLayer(
            5, max_delay=2, recurrent_delay=(0.5, 2), per="axon", checkpoint=True, dt=0.5
        ),
        SEQUENCE,
    ),
    "queues": (lambda: snn.SpikingLayer(5, max_delay=3, recurrent_delay=(1, 3), queue=2), SEQUENCE),
    "spike times": (
        lambda: chain(
            snn.SpikingLayer(5, neuron=spike_time_neuron(), max_delay=2), snn.FirstSpikeReadout(2)
        ),
        SEQUENCE,
    ),
    "regularised": (lambda: chain(regularised(), snn.Readout(3, max_delay=2)), SEQUENCE),
    "parts": (
        lambda: chain(
            snn.with_time(Relu(4)),
            residual(chain(snn.DelayedSynapse(4, max_delay=2), snn.ALIF(learn="jump"))),
            snn.LI(tau_syn=2, tau_rise=1, learn="tau_syn"),
            snn.reduce_time("mean"),
        ),
        SEQUENCE,
    ),
    "held": (lambda: chain(Relu(6), LayerNorm(), snn.SpikingLayer(5), Softmax(3)), ROWS),
    "images": (
        lambda: chain(snn.Conv2d(3, padding=1), snn.IF(), snn.AvgPool2d(), snn.Flatten()),
        FRAMES,
    ),
    "glm": (lambda: snn.SpikeGLM(3, max_delay=3, basis="delay", covariate_delay=1), SEQUENCE),
}


def results(name):
    """A pass from rest, a second chunk of a stream, and a prediction after three steps of Adam."""
    fix_random_seed(0)
    make, shape = CASES[name]
    x = plain.spikes(*shape, rate=0.4)
    model, found, optimizer = make().initialize(X=x), {}, Adam(0.02, L2=0.01)
    stream = snn.Stream(model)
    for step, run in enumerate((model.begin_update, stream.begin_update, stream.begin_update)):
        y, backprop = run(x)
        found |= {f"{step} y": y, f"{step} dx": backprop(plain.noise(*y.shape))}
        for number, layer in enumerate(model.walk()):
            for value in layer.grad_names:
                found[f"{step} {number} {value}"] = layer.get_grad(value).copy()
        model.finish_update(optimizer)
    return found | {"unequal": np.concatenate(model.predict(_unequal(x)), axis=None)}


def _unequal(x):
    return [sample[: 3 + 2 * i] for i, sample in enumerate(x)] if x.ndim > 2 else x


def write():
    with snn.use_backend("core"):
        found = {f"{name}/{key}": v for name in CASES for key, v in results(name).items()}
    np.savez_compressed(FILE, **found)


if __name__ == "__main__":
    write()
