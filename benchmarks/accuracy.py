"""Test accuracy on real data, over three seeds. Test sets are used for nothing else.

SNNLAYERS_DATA=... python benchmarks/accuracy.py [TASK...]
"""

import gzip
import os
import pickle
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter
from thinc.api import Adam, Relu, Softmax, chain, fix_random_seed

from snnlayers import (
    LI,
    LIF,
    AdLIF,
    DelayedSynapse,
    FirstSpikeReadout,
    Readout,
    SpikingLayer,
    data,
    evaluate,
    fit,
    freeze,
    set_value,
)
from snnlayers.data import load_heidelberg

DATA = Path(os.environ["SNNLAYERS_DATA"], "data")
SEEDS = (0, 1, 2)
TRAINING_SPEAKERS, TEST_SPEAKERS = (0, 1, 2, 5), (3, 4)
ADAPTIVE_SETTINGS = "tau_mem", "tau_adapt", "coupling", "jump"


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


def digits_adaptive():
    train, test = spoken_digits("train"), spoken_digits("test")
    milder = partial(another_voice, tilt=0.03, gain=0.06, warp=0.4, stretch=0.15)
    return evaluate(listener((train.spikes, train.labels), milder, 40), (test.spikes, test.labels))


def by_speaker(unseen=TEST_SPEAKERS):
    """Recordings to train on, which never hold the test speakers, and those of the `unseen`."""
    parts = spoken_digits("train"), spoken_digits("test")
    X, labels, speakers = (
        np.concatenate([getattr(part, name) for part in parts])
        for name in ("spikes", "labels", "speakers")
    )
    train, scored = ~np.isin(speakers, (*unseen, *TEST_SPEAKERS)), np.isin(speakers, unseen)
    return (X[train], labels[train]), (X[scored], labels[scored])


def another_voice(X, tilt=0.06, gain=0.12, warp=1.0, stretch=0.25):
    """The spikes become rates, get another throat, microphone and pace, and are fired anew."""
    batch, _, n_channels = X.shape
    channels, along = np.arange(n_channels), np.linspace(0, np.pi, n_channels)
    bends = np.stack([np.ones(n_channels), np.sin(along), np.sin(2 * along)])
    sources = channels + np.random.normal(0, warp, (batch, 3)) @ bends
    rates = gaussian_filter(np.float32(X), (0, 1, 0.5), truncate=2.5)
    rates = rates @ np.float32(np.maximum(0, 1 - np.abs(channels[:, None] - sources[:, None])))

    def ripple(size):
        return np.float32(
            np.random.normal(0, size, (batch, 1, 4)) @ np.cos(np.outer(range(4), along))
        )

    rates = np.maximum(0, rates * np.exp(ripple(gain)) + np.minimum(1, 8 * rates) * ripple(tilt))
    rates = data.shift_time(data.stretch_time(rates, stretch), 4)
    charge = rates.cumsum(axis=1) + np.float32(np.random.random((batch, 1, n_channels)) / 2)
    return np.uint8(np.diff(np.floor(charge), axis=1, prepend=0))


def listener(train, augment, epochs):
    """A fixed blur over channels and time, then two layers of adaptive neurons with delays."""
    blur, channels = DelayedSynapse(64, 64, max_delay=0), np.arange(64)
    bumps = np.exp(-(((channels[:, None] - channels) / 1.2) ** 2) / 2)
    set_value(blur, "W", bumps / bumps.sum(axis=1, keepdims=True))
    neuron = AdLIF(tau_mem=3, tau_adapt=15, coupling=1.5, learn=ADAPTIVE_SETTINGS)
    options = {"neuron": neuron, "max_delay": 10, "dropout": 0.2, "normalize": True}
    layers = [SpikingLayer(128, **options) for _ in range(2)]
    model = chain(freeze(blur.initialize()), LI(tau_mem=1.5), *layers, Readout(tau_mem=3))
    optimizer = Adam(1.5e-2, L2=0.1, use_averages=False)
    rates = {"optimizer": optimizer, "learn_rates": {"delay": 0.1}, "schedule": "one_cycle"}
    fit(model, train, epochs=epochs, augment=augment, progress=False, **rates)
    return model


def unseen_speakers(unseen=TEST_SPEAKERS):
    train, scored = by_speaker(unseen)
    return evaluate(listener(train, another_voice, 20), scored)


def validation_speakers():
    """What chose the settings of `unseen_speakers`: each training speaker left out in turn."""
    return np.mean([unseen_speakers((speaker,)) for speaker in TRAINING_SPEAKERS])


def feedback(training=None, **options):
    train, test = by_speaker()
    model = chain(SpikingLayer(128, dropout=0.1, **options), Readout())
    fit(model, train, epochs=20, schedule="one_cycle", progress=False, **training or {})
    return evaluate(model, test)


def heartbeats(part):
    with np.load(DATA / "ecg_qtdb.npz") as file:
        return file[f"{part}_spikes"], file[f"{part}_labels"]


def adaptive_layer(width, **options):
    ranges = dict(zip(ADAPTIVE_SETTINGS, [(5, 25), (60, 300), (0, 60), (0, 2)], strict=True))
    neuron = AdLIF(learn=ADAPTIVE_SETTINGS, draw=ADAPTIVE_SETTINGS, ranges=ranges, slope=5)
    return SpikingLayer(width, neuron=neuron, **options)


def ecg():
    layers = [adaptive_layer(96, recurrent=True, dropout=0.15) for _ in range(2)]
    model = chain(*layers, Readout(reduce=None, tau_mem=5, learn="tau_mem"))
    fit(
        model,
        heartbeats("train"),
        epochs=60,
        batch_size=16,
        optimizer=Adam(0.01, use_averages=False),
        learn_rates={"coupling": 0.5, "W_rec": 0.003},
        schedule="one_cycle",
        augment=lambda X, labels: data.stretch_time(X, 0.15, labels),
        progress=False,
    )
    return evaluate(model, heartbeats("test"))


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
    "digits-adaptive": digits_adaptive,
    "unseen-speakers": unseen_speakers,
    "validation-speakers": validation_speakers,
    "plain-feedback": lambda: feedback(recurrent=True),
    "fixed-feedback-delays": lambda: feedback(recurrent_delay=(1, 24), learn_delays=False),
    "learned-feedback-delays": lambda: feedback(recurrent_delay=(1, 24)),
    "narrowed-feedback-delays": lambda: feedback(
        {"learn_rates": {"delay": 0.5}, "delay_width": (6, 0.5)}, recurrent_delay=(1, 24)
    ),
    "ecg": ecg,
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
