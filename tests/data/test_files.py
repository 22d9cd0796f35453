"""Files as people have them, through the loaders and the command line."""

import gzip
import re
from types import SimpleNamespace

import h5py
import numpy as np
import psutil
import pytest
from test_heidelberg import write

import snnlayers as snn
from snnlayers.cli import main
from snnlayers.data import load_heidelberg

LABELS = np.arange(48) % 2
RNG = np.random.default_rng(0)
TIMES = [np.sort(RNG.integers(0, 200, 20 + i % 7)) / 1000 for i in range(48)]
UNITS = [2 * label + RNG.integers(2, size=len(t)) for t, label in zip(TIMES, LABELS, strict=True)]
KEYS = [b"no", b"yes"]
COUNTS = np.zeros((48, 20, 4), np.uint8)
for sample, (seconds, channels) in enumerate(zip(TIMES, UNITS, strict=True)):
    np.add.at(COUNTS[sample], (np.rint(1000 * seconds).astype(int) // 10, channels), 1)


def digits(path, times=TIMES, kind="f4", labels=LABELS, extra_keys=KEYS):
    return write(path, times, UNITS, kind, labels=labels, extra_keys=extra_keys)


def padded(path, time_fill, unit_fill, order=slice(None)):
    with h5py.File(path, "w") as file:
        for name, rows, fill in (("times", TIMES, time_fill), ("units", UNITS, unit_fill)):
            rows = [np.pad(row[order], (0, 26 - len(row)), constant_values=fill) for row in rows]
            file[f"spikes/{name}"] = np.array(rows)
    return path


def packed(path):
    path.with_suffix(".h5.gz").write_bytes(gzip.compress(path.read_bytes()))
    return path.with_suffix(".h5.gz")


@pytest.mark.parametrize("fills", [(0, 0), (-1, -1), (np.nan, 0), (-1, 0), (0, -1)])
def test_padding_is_no_spike(tmp_path, fills):
    np.testing.assert_array_equal(load_heidelberg(padded(tmp_path / "a", *fills)).spikes, COUNTS)


@pytest.mark.parametrize("how", [(0, 0, slice(None, None, -1)), (9.0, 0)])
def test_padding_that_could_be_events_is_refused(tmp_path, how):
    with pytest.raises(ValueError, match="padding cannot be told from events"):
        load_heidelberg(padded(tmp_path / "a", *how))


@pytest.mark.parametrize(
    ("make", "names"),
    [
        (lambda path: packed(digits(path)), ["no", "yes"]),
        (lambda path: digits(path, labels=np.array(KEYS)[LABELS]), ["no", "yes"]),
        (lambda path: digits(path, labels=LABELS[:, None] * 1.0), ["no", "yes"]),
        (lambda path: digits(path, extra_keys=[7, 9]), ["7", "9"]),
        (lambda path: digits(path, labels=LABELS + 1, extra_keys=[1, 2]), ["1", "2"]),
    ],
)
def test_an_untidy_file_gives_the_clean_files_result(tmp_path, make, names):
    data = load_heidelberg(make(tmp_path / "a.h5"))
    np.testing.assert_array_equal(data.spikes, COUNTS)
    assert (data.labels.tolist(), data.class_names) == (LABELS.tolist(), names)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": LABELS + 1}, "labels go up to 2, .* count from 1, subtract 1"),
        ({"extra_keys": np.array([b"f\xfcnf", b"a"])}, r"a\.h5: extra/keys is not UTF-8"),
        ({"extra_keys": [b"a", b"a"]}, "has 'a' twice"),
        ({"times": [1e3 * t for t in TIMES]}, r"a sample of .* lasts 1\d\d s; .*--time-unit"),
        ({"times": [np.rint(1e6 * t) for t in TIMES], "kind": "i8"}, "whole numbers.*--time-unit"),
        ({"times": [5 + t for t in TIMES]}, r"begin 5,0\d\d ms after time 0.*--start"),
    ],
)
def test_a_file_that_would_be_misread_is_refused(tmp_path, capsys, change, message):
    assert main(["train", str(digits(tmp_path / "a.h5", **change)), f"--out={tmp_path}/m"]) == 1
    assert re.search(message, capsys.readouterr().err)


def test_what_would_unpack_to_too_much_is_refused(tmp_path, monkeypatch):
    (tmp_path / "a.h5.gz").write_bytes(gzip.compress(bytes(3_000_000)))
    np.savez_compressed(tmp_path / "a.npz", spikes=np.zeros((30, 100, 1000), np.uint8))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name in ("times", "units"):
            file.create_dataset(f"spikes/{name}", (10**6, 10**6), "f4", chunks=(1, 99))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=2_000_000))
    with pytest.raises(ValueError, match="would unpack to more than"):
        load_heidelberg(tmp_path / "a.h5.gz")
    with pytest.raises(ValueError, match=r"unpacked, would take 3\.0 MB"):
        snn.data.load_binned(tmp_path / "a.npz")
    with pytest.raises(ValueError, match="spikes/times would take"):
        load_heidelberg(tmp_path / "a.h5")


def train(file, *options):
    settings = ["--epochs=25", "--hidden=16", "--max-delay=2", "--valid=0", "--out=model"]
    return main(["train", str(file), *settings, *options])


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_classes_match_by_name_on_every_route(capsys):
    other = digits("other.h5", labels=1 - LABELS, extra_keys=KEYS[::-1])
    assert train(digits("a.h5"), "--test", other) == 0
    assert "Test accuracy: 100.0%" in capsys.readouterr().out
    assert main(["predict", "model", other]) == 0 and "100.0%" in capsys.readouterr().err
    assert snn.evaluate(snn.load("model"), load_heidelberg(other)) == 1
    assert main(["predict", "model", digits("new.h5", extra_keys=[b"no", b"maybe"])]) == 1
    assert "the class 'maybe', which is not among" in capsys.readouterr().err


def test_the_command_line_takes_a_unit_and_a_start_and_remembers_them(capsys):
    late = digits("late.h5", [5000 + 1000 * t for t in TIMES])
    assert train(late, "--time-unit=ms", "--start=5000") == 0
    assert main(["predict", "model", late]) == 0
    printed = capsys.readouterr()
    assert main(["predict", "model", digits("a.h5"), "--time-unit=s", "--start=0"]) == 0
    assert printed.out.endswith(capsys.readouterr().out) and "Accuracy: 100.0%" in printed.err
    assert main(["predict", "model", digits("us.h5", [1e6 * t for t in TIMES]), "--start=0"]) == 1
    assert re.search(r"model's data lasted 20; .*--time-unit", capsys.readouterr().err)


def test_binned_arrays_train_the_model_that_their_events_do(capsys):
    np.savez("a.npz", X=COUNTS, y=np.array(["no", "yes"])[LABELS], bin_width=10)
    outputs = []
    for file in (digits("a.h5"), "a.npz"):
        assert train(file, "--overwrite") == 0
        capsys.readouterr()
        assert main(["predict", "model", "a.npz"]) == 0
        outputs.append(capsys.readouterr().out)
    assert outputs[0] == outputs[1] and outputs[0].count("yes") == 24


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"train_spikes": COUNTS, "test_spikes": COUNTS}, "it has train_spikes, test_spikes"),
        ({"spikes": COUNTS[0], "labels": LABELS}, r"\(samples, bins, channels\)"),
        ({"spikes": COUNTS, "labels": LABELS[1:]}, "one entry for each of 48"),
        ({"spikes": COUNTS * np.nan, "labels": LABELS}, "NaN"),
        ({"spikes": COUNTS, "labels": LABELS.astype(object)}, "labels.npy is not a plain array"),
    ],
)
def test_a_bad_npz_gets_one_line(capsys, arrays, message):
    np.savez("a.npz", **arrays)
    assert train("a.npz") == 1
    assert re.fullmatch(f"snnlayers: error: .*{message}.*\n", capsys.readouterr().err)


def test_a_packed_file_names_its_model_and_a_silent_file_is_classified(tmp_path, capsys):
    assert (
        main(["train", str(packed(digits(tmp_path / "a.h5"))), "--epochs=1", "--bin-width=2"]) == 0
    )
    capsys.readouterr()
    assert main(["predict", "a.model", write("silent.h5", [[]], [[]])]) == 0
    assert capsys.readouterr().out.count("\n") == 2
