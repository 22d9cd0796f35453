"""What the release of format 1 wrote still opens, and gives what it gave then."""

import shutil

import numpy as np
import pytest
import stored
from stored import FOLDER

from snnlayers import load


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
