import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import plain
import pytest
from thinc.api import SGD, Adam, Linear, chain, decaying, fix_random_seed, warmup_linear

import snnlayers as snn
from snnlayers import fit

TRAIN = """
import os, sys, snnlayers as snn
from thinc.api import Adam, chain, decaying, fix_random_seed
fix_random_seed(int(sys.argv[3]))
X, labels = snn.data.interval_task(48, span=3, n_channels=4)
model = chain(snn.SpikingLayer(6, max_delay=2, dropout=0.2, normalize=True), snn.Readout())
batches = iter(range(99))

def augment(X):
    if next(batches) == int(sys.argv[2]):
        os._exit(9)
    return snn.data.shift_time(X, 1)

optimizer = Adam(decaying(0.02, 0.1))
options = dict(epochs=4, batch_size=16, optimizer=optimizer, schedule="cosine", augment=augment)
history = snn.fit(model, (X, labels), valid=(X, labels), checkpoint=sys.argv[1], **options)
print(history, model.to_bytes(), sorted(a.tobytes() for a in optimizer.averages.values()))
"""


def test_a_killed_run_resumes_to_the_bits_of_an_unbroken_one(tmp_path):
    killed = subprocess.run(
        [sys.executable, "-c", TRAIN, tmp_path / "a", "7", "0"], capture_output=True
    )
    assert killed.returncode == 9
    resumed = plain.run_python(TRAIN, tmp_path / "a", 6, 1)  # it would die if it began anew
    assert resumed.stdout == plain.run_python(TRAIN, tmp_path / "b", -1, 0).stdout


@pytest.fixture
def data():
    x = plain.noise(8, 2)
    return x, x.sum(axis=1)


def test_another_runs_file_or_a_foreign_one_is_refused_and_kept(data, tmp_path):
    file = tmp_path / "run"
    fit(Linear(), data, epochs=2, checkpoint=file, progress=False)
    with pytest.raises(ValueError, match=r"'epochs': 2.*'epochs': 3"):
        fit(Linear(), data, epochs=3, checkpoint=file, progress=False)
    for content in (file.read_bytes()[:-9], b"my notes", b""):
        file.write_bytes(content)
        with pytest.raises(ValueError, match="is not a checkpoint"):
            fit(Linear(), data, checkpoint=file, progress=False)
        assert file.read_bytes() == content


def test_ctrl_c_lets_the_step_finish(data):
    def loss(Y, targets):
        signal.raise_signal(signal.SIGINT)
        return Y - targets[:, None], 1.0

    model = Linear(1, 2).initialize()
    before = model.get_param("W").copy()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        fit(model, data, loss=loss, progress=False)
    assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler
    np.testing.assert_allclose(np.abs(model.get_param("W") - before), 5e-3, rtol=1e-2)
    assert not model.get_grad("W").any()


X, LABELS = snn.data.interval_task(32, n_classes=2, span=3, n_channels=4)


def build(**options):
    return chain(snn.SpikingLayer(6, **{"max_delay": 4} | options), snn.Readout())


def run(file, seed=0, layer=None, data=(X, LABELS), **options):
    fix_random_seed(seed)
    model = build(**layer or {})
    return model, fit(model, data, epochs=2, checkpoint=file, progress=False, **options)


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"data": (X[::-1], LABELS[::-1])}, "the train data"),
        ({"data": (X, 1 - LABELS)}, "the train data"),
        ({"valid": (X, LABELS)}, "the valid data"),
        ({"layer": {"max_delay": 12}}, r"max_delay of layer 1 .* is 4.0 there and 12.0 here"),
        ({"layer": {"neuron": snn.LIF(tau_mem=5)}}, "tau_mem of layer 1 .* is 10 there and 5"),
        ({"layer": {"dropout": 0.1}}, "dropout_rate of layer 1"),
        ({"optimizer": Adam(0.1, use_averages=False)}, "learn_rate is 0.005 there and 0.1 here"),
        ({"optimizer": SGD(5e-3, use_averages=False)}, "the optimizer's b1"),
        ({"optimizer": Adam(decaying(5e-3, 0.1))}, "learn_rate is 0.005 there and decaying"),
        ({"learn_rates": {"delay": 0.1}}, "the optimizer's rates"),
        ({"schedule": "cosine"}, "schedule is None there and cosine here"),
        ({"loss": "mse"}, "loss is cross_entropy there and mse here"),
        ({"augment": lambda x: snn.data.shift_time(x, 1)}, "augment"),
        ({"seed": 1}, "a finished run that began from another seed"),
    ],
)
def test_a_checkpoint_serves_only_its_own_run(change, name, tmp_path):
    run(file := tmp_path / "run")
    content = file.read_bytes()
    with pytest.raises(ValueError, match=name):
        run(file, **change)
    assert file.read_bytes() == content and list(tmp_path.iterdir()) == [file]


def test_the_same_call_again_gives_the_finished_run_and_says_so(tmp_path, capsys):
    model, history = run(tmp_path / "run")
    assert history.resumed_after is None and not capsys.readouterr().err
    again, same = run(tmp_path / "run")
    assert "had finished after epoch 2" in capsys.readouterr().err
    assert same == history and same.resumed_after == 2 and again.to_bytes() == model.to_bytes()
    assert fit(model, (X, LABELS), epochs=2, checkpoint=tmp_path / "run") == history


@pytest.mark.parametrize("at_step", [1, 5])
def test_after_ctrl_c_the_same_objects_end_as_an_unbroken_run(at_step, tmp_path, capsys):
    def train(file, at_step):
        fix_random_seed(0)
        model, optimizer, steps = build(), Adam(warmup_linear(0.02, 2, 8)), iter(range(99))

        def augment(x):
            if next(steps) == at_step:
                raise KeyboardInterrupt
            return x

        def loosen(model, history):
            optimizer.b1 -= 0.1

        options = {"epochs": 4, "batch_size": 16, "optimizer": optimizer, "augment": augment}
        options |= {"learn_rates": {"delay": 0.1}, "callbacks": [loosen], "progress": False}
        if at_step:
            with pytest.raises(KeyboardInterrupt):
                fit(model, (X, LABELS), checkpoint=file, **options)
        fit(model, (X, LABELS), checkpoint=file, **options)
        return model.to_bytes()

    assert train(tmp_path / "broken", at_step) == train(tmp_path / "whole", None)
    assert f"with {at_step // 2} of 4 epochs done" in capsys.readouterr().err


def test_two_runs_cannot_share_a_checkpoint_at_once(tmp_path):
    def second_run(model, history):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(run, tmp_path / "run").result()

    with pytest.raises(BlockingIOError, match="another run is writing"):
        run(tmp_path / "run", callbacks=[second_run])
