"""Small models, and a training run by which their faster forms are compared."""

import numpy as np
import plain
from thinc.api import (
    SGD,
    Gelu,
    LayerNorm,
    Maxout,
    Mish,
    Relu,
    Softmax,
    chain,
    concatenate,
    fix_random_seed,
    residual,
)

from snnlayers import LIF, DelayedSynapse, Readout, SpikingLayer, with_time


def stock():
    wide = concatenate(Gelu(6), Mish(6))
    return chain(Relu(12), residual(Maxout(12)), wide, LayerNorm(), Softmax(3)), plain.noise(7, 5)


def held():
    return chain(Relu(8), SpikingLayer(6, normalize=True), Softmax(3)), plain.noise(7, 5)


def spiking():
    neuron = LIF(learn="tau_mem")
    first = SpikingLayer(8, max_delay=4, recurrent=True, normalize=True, neuron=neuron)
    second = SpikingLayer(6, recurrent_delay=(1, 5))
    return chain(first, second, Readout(3)), plain.spikes(7, 14, 5).astype(np.uint8)


def unequal():
    layers = with_time(Relu(4)), DelayedSynapse(5, max_delay=3, per="axon"), LIF(), Readout(3)
    return chain(*layers), [plain.noise(length, 5) for length in (3, 14, 9, 1, 7, 12, 5)]


MODELS = [stock, held, spiking, unequal]


def train(make, wrap=lambda model: model, part=slice(None), optimizer=None):
    """The parameters after 20 steps on `part` of a batch, and that part's last output."""
    fix_random_seed(0)
    model, X = make()
    truths = np.eye(3, dtype=np.float32)[np.arange(len(X)) % 3]
    twin, optimizer = wrap(model.initialize(X=X)), optimizer or SGD(0.01)
    for _ in range(20):
        guesses, backprop = twin.begin_update(X[part])
        backprop((guesses - truths[part]) / len(X))
        twin.finish_update(optimizer)
    params = [node.get_param(name) for node in model.walk() for name in node.param_names]
    return params, twin.predict(X[part])
