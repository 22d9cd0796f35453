"""A clock that only the layers advance makes every expected time exact."""

import contextlib
import gc
import json
import pickle
import tracemalloc

import models
import numpy as np
import plain
import pytest
from thinc.api import Adam, Linear, Model, Relu, Softmax, chain, fix_random_seed, noop, residual

from snnlayers import (
    IF,
    JaxWrapper,
    Readout,
    SpikingLayer,
    Trainer,
    benchmark,
    fit,
    jit,
    profile,
    use_backend,
)

X = np.ones((2, 3), np.float32)


@pytest.fixture
def spend(monkeypatch):
    now = [1.0]
    for module in ("clock", "ledger"):
        monkeypatch.setattr(f"snnlayers.profiling.{module}.perf_counter", lambda: now[0])
    return lambda seconds: now.__setitem__(0, now[0] + seconds)


def costing(name, spend, forward_time, backward_time, *children):
    def forward(model, X, is_train):
        spend(forward_time)
        Y, backprop = model.layers[0](X, is_train) if children else (X, lambda dY: dY)
        return Y, lambda dY: spend(backward_time) or backprop(dY)

    return Model(name, forward, layers=children, params={"w": np.zeros(1, np.float32)})


def test_nested_and_shared_layers_get_their_own_time(spend):
    shared = costing("shared", spend, 1, 2)
    model = chain(costing("outer", spend, 4, 8, shared), residual(shared))
    shared.inc_grad("w", np.ones(1, np.float32))
    with profile(model) as report:
        for _ in range(3):
            model.begin_update(X)[1](X)
            model.finish_update(lambda key, w, grad: spend(16) or (w, grad))
            spend(0.5)
    rows = {(row.name, row.phase): row for row in report.rows()}
    own = {key: row.own / 3 for key, row in rows.items() if row.own}
    assert own == {
        **{("shared", "forward"): 2, ("shared", "backward"): 4, ("outer", "forward"): 4},
        **{("outer", "backward"): 8, ("(optimizer)", ""): 16, ("(outside the model)", ""): 0.5},
    }
    outer = rows["outer", "backward"]
    assert (outer.inclusive, outer.calls, outer.median, rows["shared", "forward"].calls) == (
        30,
        3,
        10,
        6,
    )
    for by in ("layer", "kind", "phase"):
        assert sum(row.own for row in report.rows(by)) == report.wall == 103.5
        assert report.rows(by)[-1].running_percent == pytest.approx(100)
    assert [row.name for row in report.rows("phase")][:3] == ["(optimizer)", "backward", "forward"]


def test_percentiles(spend):
    costs = iter(range(1, 101))
    model = costing("varied", lambda _: spend(next(costs)), 0, 0)
    with profile(model) as report:
        for _ in range(100):
            model.predict(X)
    assert (report.rows()[0].median, report.rows()[0].p95) == (50, 95)


@pytest.mark.parametrize("wrap", [lambda model: model, jit])
def test_the_model_is_left_as_it_was_even_after_an_error(wrap):
    model, x = models.held()
    model = wrap(model).initialize(X=x)
    callbacks, expected = [(node._func, node.init) for node in model.walk()], model.predict(x)
    with pytest.raises(KeyError), profile(model) as report:
        np.testing.assert_allclose(model.predict(x), expected, atol=1e-6)
        twins = model.copy(), pickle.loads(pickle.dumps(model))
        raise KeyError
    assert type(model) is Model and callbacks == [(node._func, node.init) for node in model.walk()]
    for twin in twins:
        np.testing.assert_allclose(twin.predict(x), expected, atol=1e-6)
    assert {row.calls for row in report.rows()} == {1, None}


def test_compilation_flops_and_kernels_are_told_apart():
    product = JaxWrapper(lambda p, x: x @ p["W"], {"W": plain.noise(30, 20)})
    model = chain(product, SpikingLayer(5))
    with use_backend("kernels"), profile(model) as report:
        model.initialize(X=plain.noise(4, 10, 30))
        model.begin_update(plain.noise(4, 10, 30))
    rows = {(row.name, row.phase): row for row in report.rows()}
    assert rows["jax_wrapper", "forward"].flops == 2 * 40 * 30 * 20
    assert rows["jax_wrapper", "forward"].calls == 1 and rows["(compilation)", ""].own > 0
    hidden = rows["SpikingLayer", "forward"]
    assert hidden.flops is None and hidden.memory_bytes > 0 and hidden.backend == "kernels"
    assert sum(row.own for row in rows.values()) == pytest.approx(report.wall)


def test_names_stay_text_in_every_form(tmp_path):
    name = "<b>$a_{$</b>\x1b[31m"
    model = chain(benchmark(Linear(3, 3), name), Linear(3, 3), Linear(3, 3)).initialize()
    with profile(model) as report:
        model.begin_update(X)[1](X)
        model.finish_update(Adam())
    assert "<b>" not in report._repr_html_() and "&lt;b&gt;" in report._repr_html_()
    assert "\x1b" not in report.summary(color=False) and "\x1b[38" in report.summary(color=True)
    assert {row["name"] for row in json.loads(report.to_json())["by_layer"]} > {name, "linear #2"}
    report.to_chrome_trace(tmp_path / "trace.json")
    *inner, outer = json.loads((tmp_path / "trace.json").read_text())["traceEvents"][:4]
    assert all(
        outer["ts"] <= e["ts"] <= e["ts"] + e["dur"] <= outer["ts"] + outer["dur"] for e in inner
    )
    report.plot().figure.savefig(tmp_path / "bars.png")


def test_memory_stops_growing(monkeypatch):
    monkeypatch.setattr("snnlayers.profiling.ledger._MOST_EVENTS", 100)
    model, sizes = noop(), []
    tracemalloc.start()
    with profile(model):
        for _ in range(2):
            for _ in range(3000):
                model.predict(X)
            gc.collect()
            sizes.append(plain.traced_bytes())
    tracemalloc.stop()
    assert sizes[0] > 0 and sizes[1] - sizes[0] < 5000


def by_name(report):
    return {(row.name, row.phase): row for row in report.rows()}


@pytest.mark.parametrize("is_compiled", [False, True])
def test_it_says_why(backend, is_compiled):
    x = np.zeros((4, 200, 10), np.float32)
    x[:, ::5] = 1
    hidden = benchmark(chain(SpikingLayer(300, max_delay=3), IF()), "hidden")
    model = chain(chain(hidden, noop()), Readout(2)).initialize(X=x)
    trainer = Trainer(model, Adam())
    with profile(model) as report:
        for _ in range(3):
            trainer.step(x, [0, 1, 0, 1]) if is_compiled else model.begin_update(x)[1](
                X[:1, :2].repeat(4, 0)
            )
    rows = by_name(report)
    layer, outer = rows["SpikingLayer", "forward"], rows["hidden", "forward"]
    assert (layer.backend, layer.activity) == (backend, 0.2)
    assert layer.events_per_second * layer.own == pytest.approx(layer.calls * x.sum() * 300)
    assert layer.memory_bytes >= 4 * 4 * 200 * 300 and outer.inclusive >= layer.own > outer.own
    assert not any(name.startswith("chain") for name, _ in rows)
    assert sum(row.own for row in rows.values()) == pytest.approx(report.wall)


def test_memory_is_the_peak_and_includes_the_kernels_own_arrays():
    def wasteful(model, X, is_train):
        return X + np.ones(10**6).sum(), lambda dY: dY + np.ones(3 * 10**6).sum()

    model = Model("wasteful", wasteful)
    with profile(model) as report:
        model.begin_update(X)[1](X)
    found = [by_name(report)["wasteful", phase] for phase in ("forward", "backward")]
    assert [row.memory_bytes for row in found] == pytest.approx([8e6, 24e6], rel=0.01)
    assert found[0].backend == "Python" and not tracemalloc.is_tracing()

    # The output is 4 kB, and the kernel lays out its own copy of 4 MB of weights.
    x, layer = np.ones((1, 1, 1000), np.uint8), SpikingLayer(1000, 1000).initialize()
    with use_backend("kernels"), profile(layer) as report:
        layer.predict(x)
    assert 4e6 < by_name(report)["SpikingLayer", "forward"].memory_bytes < 13e6


def test_fit_keeps_its_compiled_step_and_its_results(passes):
    data = plain.noise(64, 5), np.arange(64) % 3

    def train(block):
        fix_random_seed(0)
        model = chain(Relu(8, dropout=0.1), SpikingLayer(6, dropout=0.1), Softmax())
        with block(model) as report:
            fit(model, data, epochs=2, batch_size=4, progress=False)
            n_passes = len(passes)
        return model.predict(data[0]), np.random.rand(), n_passes, report

    *expected, n_passes, _ = train(lambda model: contextlib.nullcontext())
    passes.clear()
    *found, n_profiled_passes, report = train(profile)
    np.testing.assert_allclose(found[0], expected[0], atol=1e-5)
    assert (found[1], n_profiled_passes) == (expected[1], n_passes)
    rows = by_name(report)
    assert rows["(optimizer)", ""].calls == rows["relu", "backward"].calls == 32
    assert rows["relu", "forward"].backend == "XLA" and rows["(compilation)", ""].own > 0


def test_a_layer_that_cannot_run_again_keeps_its_times():
    answers = iter([X])
    model = Model("once", lambda model, X, is_train: (next(answers), None))
    with profile(model) as report:
        model.predict(X)
    assert by_name(report)["once", "forward"].calls == 1 and "StopIteration" in repr(report)
