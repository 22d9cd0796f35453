import json
import os
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import plain
import pytest
from thinc.api import (
    SGD,
    LayerNorm,
    Linear,
    Maxout,
    Model,
    Relu,
    Shim,
    Softmax,
    add,
    chain,
    concatenate,
    registry,
    residual,
)

from snnlayers import (
    LI,
    LIF,
    Arctan,
    DelayedSynapse,
    JaxWrapper,
    Readout,
    Repeat,
    SpikingLayer,
    benchmark,
    fit,
    load,
    reduce_time,
    save,
    with_time,
)


def mixed_model():
    shared = SpikingLayer(6, recurrent=True, normalize=True, dropout=0.1, dt=0.5)
    neuron = LIF(tau_syn=2, refractory=1, surrogate=Arctan(4), learn="tau_mem", dt=0.5)
    return chain(
        benchmark(Relu(6, dropout=0.1), "first"),
        Maxout(5),
        concatenate(Linear(2), chain(Linear(4), LayerNorm())),
        Repeat(9),
        residual(shared),
        shared,
        DelayedSynapse(5, max_delay=2, per="axon", mask=np.tri(5, 6), dt=0.5),
        neuron,
        add(LI(dt=0.5), with_time(Linear(5))),
        concatenate(reduce_time("max"), Readout(3, reduce="mean", max_delay=1, dt=0.5)),
        Softmax(3),
    )


def test_a_new_process_opens_the_whole_model(tmp_path):
    model, x = mixed_model(), plain.noise(8, 4)
    model.initialize(X=x)
    fit(model, (x, np.arange(8) % 3), epochs=3, progress=False)
    save(model, tmp_path / "model", inputs={"bin_width": 4})
    np.save(tmp_path / "x.npy", x)
    script = """
import json, sys, numpy, snnlayers
model = snnlayers.load(sys.argv[1] + "/model")
y = model.predict(numpy.load(sys.argv[1] + "/x.npy"))
print(json.dumps([y.tolist(), model.attrs["inputs"], model.layers[4].layers[0] is model.layers[5]]))
"""
    result = plain.run_python(script, tmp_path)
    assert json.loads(result.stdout) == [model.predict(x).tolist(), {"bin_width": 4}, True]
    assert "first | FORWARD" in result.stderr


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: JaxWrapper(lambda p, x: x), "cannot rebuild the layer 'jax_wrapper'"),
        (lambda: LIF(surrogate=jnp.cos), "uses the function 'cos'"),
    ],
)
def test_what_could_not_be_opened_is_refused_and_the_old_model_stays(tmp_path, make, message):
    save(Linear(2, 3).initialize(), tmp_path)
    with pytest.raises(ValueError, match=message):
        save(make(), tmp_path)
    assert load(tmp_path).get_dim("nO") == 2
    assert make().from_bytes(make().to_bytes()).predict(np.ones((1, 1, 1))) == 1


def test_saving_again_replaces_the_model_and_nothing_else(tmp_path):
    (tmp_path / "weights-notes.bin").write_text("mine")
    for width in (2, 5):
        save(Linear(width, 3).initialize(), tmp_path)
    assert load(tmp_path).get_dim("nO") == 5 and len(list(tmp_path.iterdir())) == 3
    (tmp_path / "config.json").write_text('{"theme": "dark"}')
    with pytest.raises(ValueError, match="not the config of a saved model"):
        save(Linear(2, 3).initialize(), tmp_path)


def test_damage_is_noticed(tmp_path):
    with pytest.raises(FileNotFoundError, match="is not a saved model"):
        load(tmp_path)
    save(Linear(2, 3).initialize(), tmp_path)
    [weights] = tmp_path.glob("*.bin")
    weights.write_bytes(weights.read_bytes()[:-9])
    with pytest.raises(ValueError, match="damaged"):
        load(tmp_path)
    (tmp_path / "config.json").write_text('{"snnlayers_format": 99}')
    with pytest.raises(ValueError, match="has format 99"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"layers": [{"factory": "os.system", "arguments": {}, "layers": []}]},
            "no installed package",
        ),
        (
            {"layers": [{"factory": "wrapping.v1", "arguments": {}, "layers": [], "label": None}]},
            "could run code",
        ),
        ({"layers": 3}, "config is damaged"),
        ({"weights_sha256": None}, "config is damaged"),
    ],
)
def test_an_edited_config_runs_no_code(tmp_path, change, message):
    registry.layers("wrapping.v1", func=lambda: Model("wrapping", None, shims=[Shim(None)]))
    save(Linear(2, 3).initialize(), tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | change))
    with pytest.raises(ValueError, match=message):
        load(tmp_path)


def test_a_loaded_layer_trains_only_what_the_saved_one_did():
    x = plain.spikes(8, 20, 4)
    saved = SpikingLayer(3, neuron=LIF(tau_syn=2, gradient="spike_time"), dt=0.5).initialize(X=x)
    other = SpikingLayer(3, max_delay=4, neuron=LIF(learn="tau_mem")).from_bytes(saved.to_bytes())
    fit(other, (x, saved.predict(x)), epochs=1, optimizer=SGD(0.0), progress=False)
    np.testing.assert_array_equal(other.predict(x), saved.predict(x))


SAVER = """
import sys, snnlayers
from thinc.api import Linear
print(flush=True)
sys.stdin.readline()
for _ in range(40):
    snnlayers.save(Linear(int(sys.argv[2]), 300).initialize(), sys.argv[1])
"""


def test_a_folder_holds_one_whole_model_while_two_processes_save(tmp_path):
    save(Linear(1, 300).initialize(), tmp_path)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-c", SAVER, tmp_path]
    with (
        subprocess.Popen([*command, "2"], **pipes) as a,
        subprocess.Popen([*command, "3"], **pipes) as b,
    ):
        for saver in (a, b):
            saver.stdout.readline()
        for saver in (a, b):
            saver.stdin.close()
        while a.poll() is None or b.poll() is None:
            assert load(tmp_path).get_dim("nO") in (1, 2, 3)
    assert (a.returncode, b.returncode) == (0, 0) and load(tmp_path).get_dim("nO") > 1
    assert len(list(tmp_path.iterdir())) == 2


def test_no_partial_file_stays(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError("the disk is full")

    (tmp_path / "weights-0123456789ab.bin.partial").touch()
    (tmp_path / "config.json~x.partial").mkdir()
    save(Linear(2, 3).initialize(), tmp_path)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="the disk is full"):
        save(Linear(5, 3).initialize(), tmp_path)
    assert load(tmp_path).get_dim("nO") == 2 and len(list(tmp_path.iterdir())) == 2


def test_a_broken_plug_in_does_not_stop_saving(tmp_path):
    (info := tmp_path / "broken-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[thinc_layers]\nbroken.v1 = no_such_module:Layer\n")
    script = """
import sys
sys.path.insert(0, sys.argv[1])
import snnlayers as snn, thinc.api
snn.save(thinc.api.chain(thinc.api.Relu(3, 2), snn.SpikingLayer(4, 3)).initialize(), sys.argv[2])
print(snn.load(sys.argv[2]).get_dim("nO"))
"""
    assert plain.run_python(script, tmp_path, tmp_path / "model").stdout == "4\n"


def test_thinc_finds_that_a_layer_without_sizes_can_read_its_file():
    def make():
        return Readout(max_delay=2)

    saved = make().initialize(X=np.ones((1, 2, 3)), Y=np.eye(2))
    assert make().can_from_bytes(saved.to_bytes())
