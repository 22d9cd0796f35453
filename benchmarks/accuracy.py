"""Test accuracy on real data, over three seeds. Test sets are used for nothing else.

SNNLAYERS_DATA=... python benchmarks/accuracy.py [TASK...]
"""

import gzip
import os
import pickle
import sys
import time
from pathlib import Path

import numpy as np
from thinc.api import Adam, Relu, Softmax, chain, fix_random_seed

from snnlayers import LIF, AdLIF, FirstSpikeReadout, Readout, SpikingLayer, data, evaluate, fit
from snnlayers.data import load_heidelberg

DATA = Path(os.environ["SNNLAYERS_DATA"], "data")
SEEDS = (0, 1, 2)
TEST_SPEAKERS = (3, 4)


def mnist():
    with gzip.open(DATA / "mnist.pkl.gz") as file:
        parts = pickle.load(file, encoding="bytes")
    train, test = ((X.reshape(-1, 784) / np.float32(255), labels) for X, labels in parts)
    model = chain(Relu(128), SpikingLayer(64, n_steps=25), Softmax())
    fit(model, train, epochs=5, batch_size=128, optimizer=Adam(1e-3), progress=False)
    return evaluate(model, test)


def spoken_digits(part):
    return load_heidelberg(DATA / f"spoken_digits_{part}.h5", duration=1000, n_channels=64)


def digits():
    train, test = spoken_digits("train"), spoken_digits("test")
    model = chain(*(SpikingLayer(128, max_delay=24, dropout=0.1) for _ in range(2)), Readout())
    fit(model, (train.spikes, train.labels), epochs=20, schedule="one_cycle", progress=False)
    return evaluate(model, (test.spikes, test.labels))


def by_speaker(unseen=TEST_SPEAKERS):
    """Recordings to train on, which never hold the test speakers, and those of the `unseen`."""
    parts = spoken_digits("train"), spoken_digits("test")
    X, labels, speakers = (
        np.concatenate([getattr(part, name) for part in parts])
        for name in ("spikes", "labels", "speakers")
    )
    train, scored = ~np.isin(speakers, (*unseen, *TEST_SPEAKERS)), np.isin(speakers, unseen)
    return (X[train], labels[train]), (X[scored], labels[scored])


def another_voice(X):
    # Another microphone is a random gain that varies smoothly over the channels.
    ripples = np.cos(np.pi * np.arange(4)[:, None] * np.linspace(0, 1, X.shape[2]))
    X = np.float32(X * np.exp(np.random.normal(0, 0.25, (len(X), 1, 4)) @ ripples))
    return data.shift_time(data.shift_channels(data.stretch_time(X, 0.25), 1), 4)


def unseen_speakers(unseen=TEST_SPEAKERS):
    def layer():
        learn = "tau_mem", "tau_adapt", "coupling", "jump"
        neuron = AdLIF(tau_mem=3, tau_adapt=15, coupling=1.5, learn=learn)
        return SpikingLayer(128, neuron=neuron, max_delay=10, dropout=0.2, normalize=True)

    train, scored = by_speaker(unseen)
    model = chain(layer(), layer(), Readout(tau_mem=3))
    rates = {"optimizer": Adam(1.5e-2), "learn_rates": {"delay": 0.1}, "schedule": "one_cycle"}
    fit(model, train, epochs=20, augment=another_voice, progress=False, **rates)
    return evaluate(model, scored)


def validation_speakers():
    """What chose the settings of `unseen_speakers`: each training speaker left out in turn."""
    return np.mean([unseen_speakers((speaker,)) for speaker in (0, 1, 2, 5)])


def feedback(**options):
    train, test = by_speaker()
    model = chain(SpikingLayer(128, dropout=0.1, **options), Readout())
    fit(model, train, epochs=20, schedule="one_cycle", progress=False)
    return evaluate(model, test)


def yin_yang(dt=0.25):
    points = np.load(DATA / "yin_yang.npz")

    def as_spikes(part):
        """Each coordinate is a spike in the first 10 of 30 ms, and one more marks the start."""
        times = np.pad(10 * points[f"{part}_samples"], ((0, 0), (0, 1)))
        return np.arange(30 / dt)[:, None] == np.rint(times / dt)[:, None], points[f"{part}_labels"]

    neuron = LIF(tau_syn=5, gradient="spike_time")
    model = chain(SpikingLayer(200, neuron=neuron, dt=dt), FirstSpikeReadout(dt=dt))
    settings = {"epochs": 20, "optimizer": Adam(2e-3), "schedule": "cosine", "progress": False}
    fit(model, as_spikes("train"), valid=as_spikes("validation"), **settings)
    return evaluate(model, as_spikes("test"))


TASKS = {
    "mnist": mnist,
    "digits": digits,
    "unseen-speakers": unseen_speakers,
    "validation-speakers": validation_speakers,
    "plain-feedback": lambda: feedback(recurrent=True),
    "fixed-feedback-delays": lambda: feedback(recurrent_delay=(1, 24), learn_delays=False),
    "learned-feedback-delays": lambda: feedback(recurrent_delay=(1, 24)),
    "yin-yang": yin_yang,
}


def main(names):
    print("| Task | Mean | By seed | Seconds per run |\n|---|---|---|---|")
    for name in names or TASKS:
        start, scores = time.perf_counter(), []
        for seed in SEEDS:
            fix_random_seed(seed)
            scores.append(TASKS[name]())
        seconds = (time.perf_counter() - start) / len(SEEDS)
        each = ", ".join(f"{score:.1%}" for score in scores)
        print(f"| {name} | {np.mean(scores):.1%} | {each} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
