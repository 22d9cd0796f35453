import signal
import subprocess
import sys

import numpy as np
import plain
import pytest
from thinc.api import Linear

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
