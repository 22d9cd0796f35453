"""A workload as an snnlayers model, trained through `fit`, a `Trainer` or Thinc's own loop."""

import os
from contextlib import ExitStack
from functools import partial

import numpy as np
from thinc.api import Adam, Relu, Softmax, chain, fix_random_seed, glorot_uniform_init, noop
from workloads import LEARN_RATE, median_ms, report

from snnlayers import (
    Readout,
    SpikingLayer,
    Trainer,
    benchmark,
    fit,
    log_timings,
    set_value,
    use_backend,
)

_BLOCKS = ExitStack()  # they last as long as the process


def build(workload):
    fix_random_seed(0)
    if workload.is_held:
        _, dense, spiking, classes = workload.widths
        layers = Relu(dense), SpikingLayer(spiking), Softmax(classes, init_W=glorot_uniform_init)
        return chain(*layers).initialize(X=workload.data()[0])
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


def through_trainer(model, workload):
    return partial(Trainer(model, Adam(LEARN_RATE, use_averages=False)).step, *workload.data())


def through_fit(model, workload):
    """An epoch of about half a second, with `fit`'s own kind of Adam. All of `fit` counts."""
    (X, labels), optimizer = workload.data(), Adam(LEARN_RATE, use_averages=False)
    options = {"epochs": 1, "batch_size": len(X), "optimizer": optimizer, "progress": False}
    data = [X, labels]

    def epoch():
        fit(model, data, **options)

    def lengthen():
        step_ms = median_ms(through_trainer(model.copy(), workload), seconds=0.3)
        epoch.n_steps = int(np.clip(500 / step_ms, 20, min(4000, 2**28 // X.nbytes)))
        data[:] = (np.concatenate([part] * epoch.n_steps) for part in (X, labels))

    epoch.lengthen = lengthen
    return epoch


INTERFACES = {"fit": through_fit, "Trainer": through_trainer, "loop": training_step}


def prepare(side, workload, layers):
    interface, _, variant = side.partition(", ")
    backend = "core" if variant == "core" else "auto"
    _BLOCKS.enter_context(use_backend(backend))
    model = build(workload)
    for layer, values in zip(model.layers, layers, strict=False):
        for name, value in values.items():
            (set_value if "program" in layer.attrs else type(layer).set_param)(layer, name, value)
    if variant == "timed":
        log_timings(_BLOCKS.enter_context(open(os.devnull, "w")))  # noqa: SIM115
        for layer in model.layers[:2]:
            benchmark(layer)

    def firing_rates():
        X = workload.data()[0]
        rates = [(X := layer.predict(X)).mean() for layer in model.layers[:-1]]
        return rates[workload.is_held :]

    return INTERFACES[interface](model, workload), firing_rates


if __name__ == "__main__":
    report(prepare)
