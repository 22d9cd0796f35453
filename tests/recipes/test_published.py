"""The recipes that come as config files, through the command line."""

import csv
import io

import numpy as np
import pytest

import snnlayers as snn
from snnlayers.cli import main
from snnlayers.recipes.published import read_recipe, recipe_names


@pytest.fixture
def file(tmp_path):
    X, labels = snn.data.interval_task(30, n_classes=3, seed=0)
    np.savez(tmp_path / "task.npz", spikes=X, labels=labels)
    return str(tmp_path / "task.npz")


def test_each_paper_has_one_for_each_data_set(capsys):
    assert main(["recipe"]) == 0
    papers = "dcls", "delrec", "radlif", "se-adlif"
    assert capsys.readouterr().out.split() == [f"{a}-{b}" for a in papers for b in ("shd", "ssc")]


@pytest.mark.parametrize("name", recipe_names())
def test_a_printed_recipe_can_be_changed_and_trained(name, file, tmp_path, capsys):
    assert read_recipe(name).training["epochs"] >= 30
    main(["recipe", name])
    lines = capsys.readouterr().out.splitlines()
    own, out = tmp_path / "small.cfg", str(tmp_path / "model")
    own.write_text("\n".join("nO = 12" if line.startswith("nO") else line for line in lines))
    assert (
        main(["train", file, "--recipe", str(own), "--epochs", "1", "--valid", file, "--out", out])
        == 0
    )
    capsys.readouterr()

    assert main(["predict", out, file]) == 0
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    X, pool = np.load(file)["spikes"], read_recipe(name).data["pool"]
    pooled = np.stack([X[..., n : n + pool].sum(axis=2) for n in range(0, X.shape[2], pool)], 2)
    expected = snn.load(out).predict(pooled).max(axis=1)
    np.testing.assert_allclose([float(row["probability"]) for row in rows], expected, atol=2e-4)


def test_pooled_events_are_read_alike_in_prediction(material, tmp_path, capsys):
    path, out = str(material / "data/spoken_digits_test.h5"), str(tmp_path / "model")
    main(
        [
            "train",
            path,
            "--pool",
            "5",
            "--hidden",
            "8",
            "--epochs",
            "1",
            "--test",
            path,
            "--out",
            out,
        ]
    )
    scored = capsys.readouterr().out.split("Test accuracy: ")[1].strip()
    assert main(["predict", out, path]) == 0 and scored in capsys.readouterr().err
    assert snn.load(out).layers[0].get_dim("nI") == 13


MODEL = '[model]\n@layers = "snnlayers.Readout.v1"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("no sections", "cannot be read"),
        ("[data]\npool = 2", "has no [model]"),
        ('[model]\n@layers = "nobody.v1"', "cannot be read"),
        (MODEL + "width = 3", "cannot be read"),
        (MODEL + "nO = 20", "has 3 classes"),
        (MODEL + "[trainig]\nepochs = 2", "each section"),
        (MODEL + "[training]\nepoch = 2", "each key of [training]"),
        (MODEL + '[training]\naugment = {"flip": {}}', "each augment"),
        (MODEL + '[training]\naugment = ["mixup"]', "augment must map"),
        (MODEL + '[training]\naugment = {"shift_time": {}}', "max_steps"),
    ],
)
def test_a_bad_recipe_is_one_line_of_error(text, message, file, tmp_path, capsys):
    (tmp_path / "own.cfg").write_text(text)
    arguments = ["--recipe", str(tmp_path / "own.cfg"), "--out", str(tmp_path / "model")]
    assert main(["train", file, *arguments]) == 1
    error = capsys.readouterr().err
    assert message in error and error.count("\n") == 1
