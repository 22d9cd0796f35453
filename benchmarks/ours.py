"""A workload as an snnlayers model, trained through Thinc's own loop."""

from functools import partial

import numpy as np
from thinc.api import Adam, chain, fix_random_seed, noop
from workloads import LEARN_RATE, report

from snnlayers import Readout, SpikingLayer, set_value, use_backend


def build(workload):
    fix_random_seed(0)
    options = {"max_delay": workload.max_delay, "recurrent": workload.recurrent}
    layers = [SpikingLayer(width, **options) for width in workload.widths[1:]]
    if workload.has_readout:
        layers[-1] = Readout(workload.widths[-1], max_delay=workload.max_delay)
    model = chain(*layers) if len(layers) > 1 else chain(*layers, noop())
    return model.initialize(X=workload.data()[0])


def training_step(model, workload):
    X, labels = workload.data()
    if workload.has_readout:
        truths = np.eye(workload.widths[-1], dtype=np.float32)[labels]
    else:
        slope = np.full((*X.shape[:2], workload.widths[-1]), 1 / X.size, np.float32)
    optimizer = Adam(LEARN_RATE)

    def step():
        guesses, backprop = model.begin_update(X)
        backprop((guesses - truths) / len(X) if workload.has_readout else slope)
        model.finish_update(optimizer)

    return step


def on_backend(backend, step):
    with use_backend(backend):
        step()


def prepare(backend, workload, layers):
    with use_backend(backend):
        model = build(workload)
    for layer, values in zip(model.layers, layers, strict=False):
        for name, value in values.items():
            set_value(layer, name, value)

    def firing_rates():
        X = workload.data()[0]
        return [(X := layer.predict(X)).mean() for layer in model.layers[:-1]]

    return partial(on_backend, backend, training_step(model, workload)), firing_rates


if __name__ == "__main__":
    report(prepare)
