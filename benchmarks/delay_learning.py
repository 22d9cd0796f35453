"""How well delays are learned: a teacher's are recovered, and widths compared on validation data.

SNNLAYERS_DATA=... python benchmarks/delay_learning.py [teacher] [widths]
"""

import itertools
import sys

import numpy as np
from accuracy import SEEDS, TRAINING_SPEAKERS, adaptive_layer, by_speaker, heartbeats
from thinc.api import Adam, chain, fix_random_seed

import snnlayers as snn

WIDTHS = {"1 step": None, "3 steps": 3, "6 to 0.5": (6, 0.5)}


def recover(seed, **settings):
    """The errors in ms of 10 neurons' feedback delays, which start 1 ms from the teacher's."""
    rng, dt, n = np.random.default_rng(seed), 0.5, 10
    X = np.float32(rng.random((64, 200, 20)) < 0.01)
    truth = np.round(rng.uniform(2, 8, (n, n)) / dt) * dt
    neuron = snn.LIF(tau_syn=5, **settings)
    layer = snn.SpikingLayer(n, 20, neuron=neuron, recurrent_delay=(dt, 10), dt=dt)
    snn.set_value(layer, "W", rng.normal(0.06, 0.06, (n, 20)))
    snn.set_value(layer, "W_rec", rng.normal(0, 0.03, (n, n)))
    snn.set_value(layer, "delay_rec", truth)
    spikes = layer.initialize().predict(X)
    snn.set_value(layer, "delay_rec", truth + rng.choice([-1, 1], (n, n)))
    snn.freeze(layer, set(layer.param_names) - {"delay_rec"})
    options = {"learn_rates": {"delay": 0.06}, "schedule": "cosine", "progress": False}
    snn.fit(layer, (X, spikes), loss="van_rossum", epochs=300, **options)
    return layer.get_param("delay_rec") - truth


def teacher():
    print(
        "| Gradient | Reset | Refractory | Median error, ms | Mean error, ms |\n" + "|---" * 5 + "|"
    )
    cases = itertools.product(("surrogate", "spike_time"), ("subtract", "zero"), (2, 0))
    for gradient, reset, refractory in cases:
        errors = [
            recover(seed, gradient=gradient, reset=reset, refractory=refractory) for seed in SEEDS
        ]
        medians = ", ".join(f"{np.median(np.abs(error)):.2f}" for error in errors)
        means = ", ".join(f"{error.mean():+.2f}" for error in errors)
        print(f"| {gradient} | {reset} | {refractory} ms | {medians} | {means} |", flush=True)


def trained(layers, train, valid, **options):
    model = chain(*layers)
    snn.fit(model, train, progress=False, **options)
    return snn.evaluate(model, valid)


def intervals(width):
    for seed in SEEDS:
        X, labels = snn.data.interval_task(1536, seed=seed)
        layers = snn.SpikingLayer(16, max_delay=20), snn.Readout()
        parts = (X[:1024], labels[:1024]), (X[1024:], labels[1024:])
        yield trained(layers, *parts, epochs=8, delay_width=width)


def speech(width, n_layers, **delays):
    for speaker in TRAINING_SPEAKERS:
        layers = [snn.SpikingLayer(128 // n_layers, dropout=0.1, **delays) for _ in range(n_layers)]
        options = {"epochs": 20, "schedule": "one_cycle", "delay_width": width}
        yield trained([*layers, snn.Readout()], *by_speaker((speaker,)), **options)


def ecg(width):
    (X, labels), is_held_out = heartbeats("train"), np.arange(618) % 6 == 0
    layers = [adaptive_layer(48, max_delay=longest) for longest in (20, 60)]
    parts = [(X[rows], labels[rows]) for rows in (~is_held_out, is_held_out)]
    options = {"epochs": 30, "batch_size": 16, "schedule": "one_cycle", "delay_width": width}
    rates = {"optimizer": Adam(0.01), "learn_rates": {"coupling": 0.5}}
    yield trained([*layers, snn.Readout(reduce=None, tau_mem=5)], *parts, **options, **rates)


TASKS = {
    "Intervals": intervals,
    "Speech, delays on the input": lambda width: speech(width, 2, max_delay=24),
    "Speech, delays on the feedback": lambda width: speech(width, 1, recurrent_delay=(1, 24)),
    "ECG": ecg,
}


def widths():
    print(f"| Task | {' | '.join(WIDTHS)} |\n" + "|---" * (1 + len(WIDTHS)) + "|")
    for name, task in TASKS.items():
        scores = []
        for width in WIDTHS.values():
            fix_random_seed(0)
            scores.append(f"{np.mean(list(task(width))):.1%}")
        print(f"| {name} | {' | '.join(scores)} |", flush=True)


if __name__ == "__main__":
    for part in sys.argv[1:] or ("teacher", "widths"):
        {"teacher": teacher, "widths": widths}[part]()
