"""SHD-style files, through the loader and through the command line."""

import csv
import io
import re
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import plain
import pytest
from thinc.api import chain

import snnlayers as snn
from snnlayers import load
from snnlayers.cli import main
from snnlayers.data import interval_task, load_heidelberg
from snnlayers.recipes import classifier


def write(path, times, units, kind=np.float16, **others):
    with h5py.File(path, "w") as file:
        for name, rows, own in (("times", times, kind), ("units", units, np.uint16)):
            dataset = file.create_dataset(f"spikes/{name}", len(rows), h5py.vlen_dtype(own))
            for i, row in enumerate(rows):
                dataset[i] = np.array(row, own)
        for name, values in others.items():
            file[name.replace("_", "/")] = values
    return path


def write_task(path, X, **others):
    events = [np.repeat(np.argwhere(x), x[x > 0], axis=0).T for x in X]
    return write(path, [(t + 0.5) / 100 for t, _ in events], [u for _, u in events], **others)


def test_awkward_events_are_all_counted(tmp_path):
    path = write(
        tmp_path / "a.h5",
        [[0.7, 0.012, 0.0, 0.018], [], [0.105] * 300],
        [[2, 1, 0, 1], [], [0] * 300],
        labels=[1, 0, 1],
        extra_speaker=[4, 4, 9],
        extra_keys=[b"null", "fünf".encode()],
    )
    data = load_heidelberg(path, duration=700, n_channels=4)
    assert data.spikes.shape == (3, 70, 4)
    found = {tuple(at): data.spikes[tuple(at)] for at in np.argwhere(data.spikes).tolist()}
    assert found == {(0, 0, 0): 1, (0, 1, 1): 2, (0, 69, 2): 1, (2, 10, 0): 300}
    assert data.labels.tolist() == [1, 0, 1] and data.speakers.tolist() == [4, 4, 9]
    assert data.class_names == ["null", "fünf"]


def test_late_times_do_not_overflow_half_precision(tmp_path):
    data = load_heidelberg(write(tmp_path / "a.h5", [[100.0, 70.0]], [[0, 0]]), bin_width=1)
    assert np.flatnonzero(data.spikes).tolist() == [70_000, 99_999]
    assert data.spikes.dtype == np.uint8 and data.labels is None


def test_no_event_is_dropped_unasked(tmp_path):
    path = write(tmp_path / "a.h5", [[0.1, 0.5]], [[0, 3]])
    with pytest.raises(ValueError, match=r"until 500\.0 ms, after duration=200"):
        load_heidelberg(path, duration=200)
    with pytest.raises(ValueError, match="channel 3, beyond n_channels=3"):
        load_heidelberg(path, n_channels=3)
    with pytest.raises(ValueError, match=r"would take 6,000.0 GB"):
        load_heidelberg(path, bin_width=1e-9)
    assert load_heidelberg(path, duration=200, truncate=True).spikes.sum() == 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: None, "is not a file"),
        (lambda path: path.write_text("times,units"), "not a whole HDF5 file"),
        (lambda path: h5py.File(path, "w").close(), "has no spikes/times"),
        (lambda path: write(path, [[0.1, 0.2]], [[1]]), "must be equally long"),
        (lambda path: write(path, [[0.1, np.nan]], [[1, 2]]), "sample 0 .* finite times"),
        (lambda path: write(path, [[0.1, 0.2]], [[1, 2]], labels=[1, 2]), "one entry for each"),
        (lambda path: write(path, [[0.1, 0.2]], [[1, 2]]), "has no labels"),
    ],
)
def test_a_bad_file_gets_one_line_and_a_failing_exit(tmp_path, capsys, make, message):
    make(tmp_path / "a.h5")
    assert main(["train", str(tmp_path / "a.h5"), "--out", str(tmp_path / "model")]) == 1
    assert re.fullmatch(f"snnlayers: error: .*{message}.*\n", capsys.readouterr().err)


def test_train_then_predict_in_a_new_process(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, labels = interval_task(700, n_classes=2, span=8)
    write_task("words.h5", X[:640], labels=labels[:640], extra_keys=[b"no", b"yes, sir"])
    write_task("test.h5", X[640:], labels=labels[640:])
    write_task(
        "longer.h5",
        np.pad(X[640:], ((0, 0), (0, 9), (0, 0))) + (np.arange(60) == 59)[:, None, None],
    )
    command = [
        "train",
        "words.h5",
        "--test",
        "test.h5",
        "--epochs",
        "8",
        "--hidden",
        "32",
        "--max-delay",
        "8",
    ]
    assert main(command) == 0
    assert float(re.search(r"Test accuracy: ([\d.]+)%", capsys.readouterr().out)[1]) > 90
    assert load("words.model").attrs["inputs"]["class_names"] == ["no", "yes, sir"]

    script = "from snnlayers.cli import main; raise SystemExit(main())"
    printed = plain.run_python(script, "predict", "words.model", "test.h5").stdout
    names = [row["class"] for row in csv.DictReader(io.StringIO(printed))]
    assert np.mean(names == np.array(["no", "yes, sir"])[labels[640:]]) > 0.9
    assert main(["predict", "words.model", "longer.h5"]) == 0
    assert capsys.readouterr().out.splitlines()[:-1] == printed.splitlines()[:-1]
    assert main(command) == 1 and "already holds a model" in capsys.readouterr().err


def test_the_demo_learns_without_flooding(capsys):
    assert main(["demo"]) == 0
    out, err = capsys.readouterr()
    assert float(re.search(r"Held-out accuracy: ([\d.]+)%", out)[1]) > 95
    assert re.search(r"delays +\| BACKWARD", err) and err.count("\n") < 40


def test_every_event_of_the_spoken_digits_is_counted(material):
    path = material / "data/spoken_digits_test.h5"
    data = load_heidelberg(path)
    with h5py.File(path) as file:
        expected = [np.bincount(units, minlength=64) for units in file["spikes/units"]]
    np.testing.assert_array_equal(data.spikes.sum(axis=1), expected)


def test_a_file_is_read_batch_by_batch(material, monkeypatch):
    path = material / "data/spoken_digits_test.h5"
    file, whole = snn.data.HeidelbergFile(path, pool=2), load_heidelberg(path).spikes
    np.testing.assert_array_equal(
        file[[7, 2, 7]], whole[[7, 2, 7], :, ::2] + whole[[7, 2, 7], :, 1::2]
    )
    sizes, read = [], type(file).__getitem__
    monkeypatch.setattr(type(file), "__getitem__", lambda f, i: sizes.append(len(i)) or read(f, i))
    history = snn.fit(snn.Readout(), (file, file.labels), epochs=3, batch_size=50, progress=False)
    assert max(sizes) == 50 and history.loss[-1] < history.loss[0]


@pytest.fixture
def small_file(tmp_path):
    X, labels = interval_task(16, n_classes=4, n_channels=4, span=3)
    names = ["=1+1", "@sum", " -2+3", "-1"]
    return write_task(tmp_path / "small.h5", X, labels=labels, extra_keys=names)


def train_briefly(file, out):
    return main(["train", str(file), "--out", str(out), "--epochs", "1", "--hidden", "6"])


@pytest.mark.parametrize(("label", "cell"), [*enumerate(["'=1+1", "'@sum", "' -2+3", "-1"])])
def test_a_class_name_is_never_a_formula(small_file, tmp_path, capsys, label, cell):
    train_briefly(small_file, tmp_path / "model")
    model = load(tmp_path / "model")
    snn.set_value(model.layers[-1], "b", 100 * np.eye(4)[label])
    snn.save(model, tmp_path / "model")
    capsys.readouterr()
    main(["predict", str(tmp_path / "model"), str(small_file)])
    assert {row["class"] for row in csv.DictReader(io.StringIO(capsys.readouterr().out))} == {cell}


def test_a_second_training_into_one_folder_is_refused_at_once(small_file, tmp_path, monkeypatch):
    train, second = classifier.train_classifier, []

    def train_beside_another(*args, **options):
        monkeypatch.undo()
        with ThreadPoolExecutor(1) as pool:
            second.append(pool.submit(train_briefly, small_file, tmp_path / "model").result())
        return train(*args, **options)

    monkeypatch.setattr(classifier, "train_classifier", train_beside_another)
    assert train_briefly(small_file, tmp_path / "model") == 0 and second == [1]
    assert len(list((tmp_path / "model").iterdir())) == 2


@pytest.mark.parametrize("trainer", ["command line", "data set", "lazy file"])
def test_rates_and_exports_count_in_real_time(small_file, tmp_path, trainer):
    data, file = load_heidelberg(small_file), snn.data.HeidelbergFile(small_file)
    if trainer == "command line":
        train_briefly(small_file, tmp_path / "model")
    else:
        model = chain(snn.SpikingLayer(6, max_delay=24), snn.Readout())
        snn.fit(model, data if trainer == "data set" else (file, file.labels), epochs=1)
        snn.save(model, tmp_path / "model", inputs={"microphone": "built in"})
    model = load(tmp_path / "model")
    recording = snn.record(model, data.spikes)
    hidden = next(iter(recording.values()))
    seconds = len(data.spikes) * data.spikes.shape[1] * 0.01
    np.testing.assert_allclose(hidden.rates, hidden.spikes.sum(axis=(0, 1)) / seconds, rtol=1e-5)
    assert hidden.rates.any() and "A step is taken to last 10 ms" in repr(recording)

    graph = snn.to_nir(model, subtract_as_metadata=True)
    assert graph.metadata["dt"] == 0.01 and np.allclose(graph.nodes[hidden.name].tau, 0.1)
    again = snn.from_nir(graph, dt=10).predict(data.spikes)
    np.testing.assert_allclose(again, model.predict(data.spikes), atol=1e-4)
    with pytest.raises(ValueError, match="bins of 5 ms, and the model's data has bins of 10"):
        snn.evaluate(model, load_heidelberg(small_file, bin_width=5))
