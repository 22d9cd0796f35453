"""What was written in each format still opens, and gives what it gave then."""

import re
import shutil
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
import srsly
import stored
from stored import FOLDER
from thinc.api import Model

import snnlayers
from snnlayers import load, save, set_value
from snnlayers.core.signals import slopes


@pytest.fixture(scope="module")
def then():
    return dict(np.load(FOLDER / "results.npz"))


def test_a_saved_folder_keeps_its_encoder_and_its_readouts(then):
    y = stored.predict(load(FOLDER / "saved"), then["rows"])
    np.testing.assert_allclose(y, then["saved"], atol=1e-5)


@pytest.mark.parametrize(
    ("build", "file", "x", "y"),
    [
        (stored.with_default_readouts, "readouts.bin", "rows", "saved"),
        (stored.with_own_functions, "own_functions.bin", "spikes", "own_functions"),
    ],
)
def test_a_to_disk_file_opens_in_a_model_built_the_same_way(then, build, file, x, y):
    model = build().from_disk(FOLDER / file)
    np.testing.assert_allclose(stored.predict(model, then[x]), then[y], atol=1e-5)


@pytest.mark.parametrize("file", ["halfway.ckpt", "finished.ckpt"])
def test_a_checkpoint_ends_as_its_run_did(then, file, tmp_path):
    y, loss = stored.train(shutil.copy(FOLDER / file, tmp_path))
    np.testing.assert_allclose(loss, then["loss"], atol=1e-4)
    np.testing.assert_allclose(y, then["trained"], atol=1e-4)


def test_a_checkpoint_of_other_layers_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"max_delay of layer 1 .* is 2.0 there and 12.0 here"):
        stored.train(shutil.copy(FOLDER / "halfway.ckpt", tmp_path), max_delay=12)


def test_learned_settings_come_back_in_ms_with_their_latest_move():
    then, model = np.load(FOLDER / "learned.npz"), stored.with_learned_settings()
    model.from_disk(FOLDER / "learned.bin")
    for name, value in stored.values_of(model).items():
        np.testing.assert_allclose(value, then[name], rtol=1e-6, err_msg=name)
    assert not any("anchor" in name for layer in model.walk() for name in layer.param_names)
    assert all(type(layer) is Model for layer in model.walk())
    again = stored.with_learned_settings().from_bytes(model.to_bytes())
    np.testing.assert_allclose(again.predict(stored.spikes()), then["y"], atol=1e-5)
    with pytest.raises(ValueError, match=r"tau must be from 0\.05 to 10000"):
        set_value(again.layers[2], "tau", -1)


def test_a_file_of_a_model_without_values_opens_and_can_be_initialised():
    model = stored.with_learned_settings().from_disk(FOLDER / "uninitialized.bin")
    first = model.initialize(X=stored.spikes()).layers[0]
    assert set(first.param_names) == {"W", "b", "delay", "tau_mem", "jump", "W_rec", "delay_rec"}
    assert (first.get_param("tau_mem") == 10).all()


@pytest.fixture
def slopes_of_that_release(monkeypatch):
    """Its input delays took silence beyond a sample's end, and its feedback looked one way."""

    def into_silence(arrivals, taps, *_):
        longer = jnp.pad(arrivals, ((0, 0), (0, len(taps)), (0, 0)))
        return slopes.postpone(longer, taps, None, False)[:, : arrivals.shape[1]]

    def one_sided(arrivals, *_):
        return jnp.pad(arrivals, ((0, 0), (1, 0), (0, 0)))[:, :-1] - arrivals

    monkeypatch.setattr("snnlayers.core.synapses.delivery.postpone", into_silence)
    monkeypatch.setattr("snnlayers.core.synapses.delayed.postpone", one_sided)
    with snnlayers.use_backend("core"):
        yield


def test_a_checkpoint_with_learned_settings_ends_as_its_run_did(tmp_path, slopes_of_that_release):
    then, model = dict(np.load(FOLDER / "learned.npz")), stored.with_learned_settings()
    y, optimizer = stored.train_learned_settings(
        model, shutil.copy(FOLDER / "learned.ckpt", tmp_path)
    )
    np.testing.assert_allclose(y, then["y"], atol=1e-4)
    for name, value in stored.values_of(model).items():
        np.testing.assert_allclose(value, then[name], rtol=1e-3, atol=1e-6, err_msg=name)
    with model.use_params(optimizer.averages):
        averaged = stored.values_of(model)
    np.testing.assert_allclose(averaged["tau_mem"], then["tau_mem"], rtol=0.1)
    np.testing.assert_allclose(averaged["b"], then["b"], atol=0.02)


@pytest.mark.parametrize("version", [1, 2])
def test_a_model_with_every_kind_of_layer_opens_and_is_saved_in_public_names(version, tmp_path):
    folder = FOLDER.with_name(f"format{version}")
    model, then = load(folder), np.load(folder / "results.npz")
    assert model.attrs["inputs"] == {"bin_width": 2} and model.layers[1].attrs["program"].dt == 0.5
    save(model, tmp_path)
    for opened in (model, load(tmp_path)):
        np.testing.assert_allclose(opened.predict(then["x"]), then["y"], atol=1e-4)
    written = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    sources = "".join(file.read_text() for file in Path(snnlayers.__file__).parent.rglob("*.py"))
    private = set(re.findall(r"^class (\w+)", sources, re.MULTILINE)) - set(snnlayers.__all__)
    assert not private & set(re.findall(r"[A-Z][A-Za-z0-9]{3,}", written.decode("latin-1")))


def test_a_layer_of_a_later_format_is_refused():
    message = snnlayers.LIF().to_dict()
    message["attrs"][0]["program"] = srsly.msgpack_dumps({"snnlayers_format": 3})
    with pytest.raises(ValueError, match="has format 3, and this snnlayers reads up to 2"):
        snnlayers.LIF().from_dict(message)
