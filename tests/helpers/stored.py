"""The models and the run behind the files in fixtures/format1_more.

Run as a script with the release that wrote format 1, this writes those files.
"""

from pathlib import Path

import jax.numpy as jnp
import numpy as np
from thinc.api import Adam, chain, concatenate, decaying, fix_random_seed

import snnlayers as snn

FOLDER = Path(__file__).parents[1] / "fixtures/format1_more"


def with_default_readouts():
    readouts = snn.Readout(3), snn.Readout(2, normalize_outputs=False), snn.Readout(1)
    return chain(snn.RateEncoder(4, max_rate=0.8), snn.SpikingLayer(6), concatenate(*readouts))


def with_own_functions():
    scale = snn.JaxWrapper(lambda p, x: p["gain"] * x, {"gain": 1.5})
    layer = snn.SpikingLayer(5, max_delay=2, neuron=snn.LIF(surrogate=jnp.cos), dt=0.5)
    return chain(scale, layer, snn.Readout(3, dt=0.5))


def train(checkpoint, callbacks=(), max_delay=2):
    X, labels = snn.data.interval_task(48, n_classes=3, span=3, n_channels=4)
    model = chain(snn.SpikingLayer(6, max_delay=max_delay, dropout=0.2), snn.Readout())
    options = {"epochs": 4, "batch_size": 16, "schedule": "cosine", "callbacks": callbacks}
    options |= {"optimizer": Adam(decaying(0.02, 0.1)), "checkpoint": checkpoint}
    history = snn.fit(model, (X, labels), valid=(X, labels), progress=False, **options)
    return model.predict(X), history.loss


def leaky(p, state, x):
    v = state[0] * jnp.exp(-p["dt"] / p["tau"]) + x + p["drift"]
    s = snn.core.spike(v - p["threshold"], snn.SuperSpike())
    return s, (v * (1 - s),)


def with_learned_settings():
    settings = {"tau": 4.0, "threshold": 0.9, "drift": 0.01}
    own = snn.Neuron(leaky, settings, learn=["tau", "drift"], dt=0.25)
    adapting = snn.AdLIF(learn=["tau_mem", "jump"], surrogate=snn.Arctan(4), dt=0.25)
    return chain(
        snn.SpikingLayer(5, neuron=adapting, max_delay=1, recurrent_delay=(0.25, 1), dt=0.25),
        snn.DelayedSynapse(4, max_delay=1, learn_delays=False, dt=0.25),
        own,
        snn.SpikeGLM(max_delay=1, basis="delay", dt=0.25),
    )


def spikes():
    return np.random.default_rng(0).random((8, 12, 5)).round()


def train_learned_settings(model, checkpoint, callbacks=()):
    """The optimizer comes back too, for its averages."""
    X, optimizer = spikes(), Adam(0.05, L2=0.01)
    options = {"epochs": 4, "batch_size": 4, "loss": "bernoulli", "callbacks": callbacks}
    snn.fit(model, (X, X[..., :4]), optimizer=optimizer, checkpoint=checkpoint, **options)
    return model.predict(X), optimizer


def values_of(model):
    names = "b", "delay", "delay_rec", "tau_mem", "jump"
    first, _, own, glm = model.layers
    found = {name: snn.get_value(first, name) for name in names}
    return found | {"tau": snn.get_value(own, "tau"), "glm": snn.get_value(glm, "delay")}


def write_learned_settings():
    fix_random_seed(0)
    model, run = with_learned_settings(), FOLDER / "learned.ckpt"
    model.to_disk(FOLDER / "uninitialized.bin")
    kept = []
    y, _ = train_learned_settings(
        model, run, [lambda *_: kept.append(run.exists() and run.read_bytes())]
    )
    run.write_bytes(kept[2])
    model.to_disk(FOLDER / "learned.bin")
    np.savez_compressed(FOLDER / "learned.npz", y=y, **values_of(model))


def predict(model, x):
    fix_random_seed(1)
    return model.predict(x)


def write():
    FOLDER.mkdir(exist_ok=True)
    fix_random_seed(0)
    rows, spikes = np.random.random((4, 5)).astype("f"), np.random.random((4, 9, 5)).round()
    saved, own = with_default_readouts().initialize(X=rows), with_own_functions()
    snn.set_value(own.initialize(X=spikes).layers[1], "b", 0.05)
    snn.save(saved, FOLDER / "saved")
    saved.to_disk(FOLDER / "readouts.bin")
    own.to_disk(FOLDER / "own_functions.bin")
    results = {"rows": rows, "saved": predict(saved, rows)}
    results |= {"spikes": spikes, "own_functions": predict(own, spikes)}

    def keep_second_epoch(model, history):
        if len(history.loss) == 3:
            (FOLDER / "halfway.ckpt").write_bytes((FOLDER / "finished.ckpt").read_bytes())

    results["trained"], results["loss"] = train(FOLDER / "finished.ckpt", [keep_second_epoch])
    np.savez_compressed(FOLDER / "results.npz", **results)


if __name__ == "__main__":
    write()
    write_learned_settings()
