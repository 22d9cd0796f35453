"""Runs on a made-up clock, with seeded noise like that of a shared machine."""

import json

import numpy as np
import pytest
from thinc.api import Model, chain

from snnlayers import Readout, Report, Slowdown, SpikingLayer, benchmark, compare, profile, save
from snnlayers.cli import main

COSTS = {"a": 1e-3, "b": 4e-3, "c": 2e-4}


@pytest.fixture
def run(monkeypatch):
    now, draw = [1.0], np.random.default_rng(0)
    for module in ("clock", "ledger"):
        monkeypatch.setattr(f"snnlayers.profiling.{module}.perf_counter", lambda: now[0])

    def layer(name, seconds):
        def spend(X):
            now[0] += (
                len(X) / 8 * seconds * (1 + draw.exponential(0.15) + 5 * (draw.random() < 0.1))
            )
            return X

        return Model(name, lambda model, X, is_train: (spend(X), spend))

    def run(pace=1.0, n_steps=100, costs=COSTS, size=8, **factors):
        layers = [layer(name, pace * cost * factors.get(name, 1)) for name, cost in costs.items()]
        model = benchmark(chain(*layers), "all")
        with profile(model) as report:
            for step in range(n_steps):
                x = np.ones((size if step % 4 else 1, 2))  # every fourth batch is a short one
                model.begin_update(x)[1](x)
                model.predict(x[:2])
        return report

    return run


def marked(changes):
    return {(row.name, row.verdict) for row in changes.rows if row.verdict and row.name != "all"}


@pytest.mark.parametrize("name", COSTS)
def test_the_layer_that_is_30_per_cent_slower_is_the_one_marked(run, name):
    changes = compare(run(), run(**{name: 1.3}))
    assert marked(changes) == {(name, "slower")} and {row.name for row in changes.slower} == {name}
    assert [row.change for row in changes.slower] == pytest.approx([0.3, 0.3], abs=0.05)
    with pytest.raises(Slowdown, match=f"'{name}' forward by"):
        changes.check()
    compare(run(), run(**{name: 1.3}), tolerance=0.5).check()
    assert marked(compare(run(**{name: 1.4}), run())) == {(name, "faster")}


def test_two_runs_of_one_model_mark_none_even_on_a_slower_machine(run):
    before = run()
    for pace in (1, 1, 0.8, 1.3):
        assert not marked(compare(before, run(pace)))
    assert "Most layers changed alike" in repr(compare(before, run(1.3)))
    assert (
        len(compare(before, run(1.3), drift=0).slower) == len(compare(before, run(2)).slower) == 6
    )
    assert not marked(compare(before, [run(2), run(), run(a=2)]))


def test_what_cannot_be_compared_is_said_and_does_not_pass(run):
    changes = compare(run(), run(costs={"a": 1e-3, "d": 1e-3}))
    assert marked(changes) == {("b", "gone"), ("c", "gone"), ("d", "new")}
    with pytest.raises(ValueError, match="at least 10 calls"):
        compare(run(), run(n_steps=3)).check()
    assert "The batch size was 8, and is 16" in repr(compare(run(), run(size=16)))


def test_a_saved_report_is_whole_and_other_files_are_refused(run, tmp_path):
    report, path = run(), tmp_path / "report.json"
    report.save(path)
    loaded = Report.load(path)
    assert loaded.rows() == report.rows() and repr(loaded) == repr(report)
    assert {row.change for row in compare(path, report).rows} <= {0, None}

    data = json.loads(path.read_text())
    data["by_layer"][0]["own"] = "fast"
    for text in ("", "[]", "{}", json.dumps(data)):
        path.write_text(text)
        with pytest.raises(ValueError, match="is not a report"):
            Report.load(path)


def test_json_of_the_first_release_loads(tmp_path):
    row = {"name": "a", "phase": "forward", "own": 1.0, "percent": 50.0, "running_percent": 50.0}
    row |= {"inclusive": 1.0, "calls": 2, "median": 0.5, "p95": 0.5, "flops": None, "note": ""}
    groups = dict.fromkeys(("by_layer", "by_kind", "by_phase"), [row | {"memory_bytes": None}])  # noqa: RUF024
    (tmp_path / "old.json").write_text(json.dumps({"wall": 2.0} | groups))
    assert "500 ms" in repr(Report.load(tmp_path / "old.json"))


def test_the_command_profiles_a_saved_model_and_fails_on_a_slowdown(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    spikes = np.random.random((12, 20, 5)) < 0.2
    save(chain(benchmark(SpikingLayer(8), "hidden"), Readout(2)).initialize(X=spikes), "model")
    np.savez("data.npz", spikes=spikes, labels=np.arange(12) % 2)
    np.save("input.npy", spikes)

    def command(*arguments):
        return main(["profile", "model", *arguments, "--steps", "12"]), *capsys.readouterr()

    code, out, _ = command("data.npz", "--save", "base.json")
    assert code == 0 and "backward" in out and "back end" in out
    assert {row.calls for row in Report.load("base.json").rows()} == {12, None}
    code, out, _ = command("input.npy")
    assert code == 0 and "hidden" in out and "backward" not in out

    data = json.loads((tmp_path / "base.json").read_text())
    for seconds, expected in ((100.0, 0), (1e-9, 1)):
        for row in data["by_layer"]:
            row["steady"] = seconds
        (tmp_path / "base.json").write_text(json.dumps(data))
        code, _, error = command("data.npz", "--against", "base.json")
        assert code == expected and ("slower beyond 10%" in error) == expected
    for arguments in (["--save", "data.npz"], ["--save", "base.json", "--against", "base.json"]):
        assert command("data.npz", *arguments)[:2] == (1, "")
