"""A workload as an snnlayers model, trained through Thinc's own loop."""

import numpy as np
from thinc.api import Adam, chain, fix_random_seed
from workloads import LEARN_RATE

from snnlayers import Readout, SpikingLayer


def build(workload):
    fix_random_seed(0)
    *hidden, n_classes = workload.widths[1:]
    delay = workload.max_delay
    layers = [SpikingLayer(n, max_delay=delay, recurrent=workload.recurrent) for n in hidden]
    model = chain(*layers, Readout(n_classes, max_delay=delay))
    return model.initialize(X=workload.data()[0])


def training_step(model, workload):
    X, labels = workload.data()
    truths = np.eye(workload.widths[-1], dtype=np.float32)[labels]
    optimizer = Adam(LEARN_RATE)

    def step():
        guesses, backprop = model.begin_update(X)
        backprop((guesses - truths) / len(X))
        model.finish_update(optimizer)

    return step


def firing_rates(model, workload):
    X, rates = workload.data()[0], []
    for layer in model.layers[:-1]:
        X = layer.predict(X)
        rates.append(float(X.mean()))
    return rates
