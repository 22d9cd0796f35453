"""The table of a typical step. A clock that only the layers advance makes its figures exact."""

import io
import logging
import re

import numpy as np
import plain
import pytest
from thinc.api import Adam, Linear, Model, Relu, Softmax, chain

from snnlayers import IF, Readout, SpikingLayer, Trainer, benchmark, fit, log_timings

X = np.ones((2, 3), np.float32)


@pytest.fixture
def spend(monkeypatch):
    now = [1.0]
    for module in ("benchmark", "handlers"):
        monkeypatch.setattr(f"snnlayers.timing.{module}.perf_counter", lambda: now[0])
    return lambda ms: now.__setitem__(0, now[0] + ms / 1000)


def costing(name, spend, forward_ms, backward_ms):
    def forward(model, X, is_train):
        spend(forward_ms)
        return X, lambda dY: spend(backward_ms) or dY

    return benchmark(Model(name, forward))


def shown_by(work):
    with log_timings(stream := io.StringIO()):
        work()
    return stream.getvalue()


def rows_of(text):
    """Those of the last table, without their bars."""
    lines = re.split("─+\n", text)[-1].replace("█", "").splitlines()
    return [re.split(r"(?<=\S) {2,}", line.rstrip()) for line in lines]


def test_lines_are_aligned_and_nested_and_the_table_adds_up(spend):
    inner = chain(costing("a", spend, 0.25, 0.75), costing("b", spend, 2, 3))
    model = chain(benchmark(inner, "block"), costing("a", spend, 1000, 0))

    def loop():
        for step in range(9):
            model.begin_update(X)[1](X)
            spend(994 if step != 4 else 1e6)  # a pause, which the median ignores
            if step == 6:
                model.predict(np.ones((7, 3)))

    text = shown_by(loop)
    lines = text.splitlines()[:8]
    assert (
        len({line.index("|") for line in lines})
        == len(set(map(len, map(str.rstrip, lines[:3]))))
        == 1
    )
    assert [re.sub(r"(?<=\S) +", " ", line) for line in lines[:4]] == [
        "  a | FORWARD | 250 µs",
        "  b | FORWARD | 2.00 ms",
        "block | FORWARD | 2.25 ms",
        "a | FORWARD | 1.00 s",
    ]
    assert "A training step takes 2.00 s (the median, after 9 steps)" in text
    assert rows_of(text) == [
        ["block", "(2, 3)", "2.25 ms", "3.75 ms", "0%"],
        ["  a", "(2, 3)", "250 µs", "750 µs", "0%"],
        ["  b", "(2, 3)", "2.00 ms", "3.00 ms", "0%"],
        ["a", "(2, 3)", "1.00 s", "0 µs", "50%"],
        ["(the rest)", "994 ms", "50%"],
    ]


def test_a_shared_layer_counts_twice_and_two_models_get_a_table_each(spend):
    shared, other = costing("shared", spend, 1, 2), costing("other", spend, 5, 5)

    def loop():
        for model in (chain(shared, shared), other):
            for _ in range(8):
                model.begin_update(X)[1](X)

    _, first, second = shown_by(loop).split("\n\n")
    assert rows_of(first)[0][:4] == ["shared", "(2, 3)", "2.00 ms", "4.00 ms"]
    assert [row[0] for row in rows_of(second)] == ["other", "(the rest)"]


@pytest.mark.parametrize("is_compiled", [False, True])
def test_shapes_and_firing_rates_leave_out_padding(is_compiled):
    # A current of 1/4 makes each neuron fire at every fourth step.
    samples = [np.full((n, 3), 0.25 + 1e-6, np.float32) for n in (8, 20, 12)]
    model = chain(benchmark(IF(), "neurons"), benchmark(Readout(2), "readout"))
    trainer = Trainer(model.initialize(X=samples), Adam())

    def loop():
        for _ in range(4):
            trainer.step(samples, [0, 1, 0]) if is_compiled else model.begin_update(samples)

    neurons, readout, _ = rows_of(shown_by(loop))
    assert (neurons[1], neurons[-1], readout[1]) == ("(3, 20, 3)", "25.0%", "(3, 2)")


@pytest.mark.parametrize("has_a_listener", [False, True])
@pytest.mark.parametrize("n_samples", [4, 400])
def test_every_fit_ends_on_a_whole_table_of_its_own(n_samples, has_a_listener):
    hidden = benchmark(chain(benchmark(Relu(8), "relu"), SpikingLayer(6)), "hidden")
    model, data = chain(hidden, Softmax()), (plain.noise(n_samples, 3), np.arange(n_samples) % 2)
    logger, listener = logging.getLogger("thinc:benchmark"), logging.NullHandler()

    def two_fits():
        logger.handlers += [listener] * has_a_listener
        for epochs in (1, 2):
            fit(model, data, valid=data, epochs=epochs, batch_size=4, progress=False)
        logger.removeHandler(listener)

    _, *tables = shown_by(two_fits).split("\n\n")
    assert [re.search(r"after (\d+) step", table)[1] for table in tables] == [
        str(n_samples // 4 * epochs) for epochs in (1, 2)
    ]
    for table in tables:
        outer, inner, rest = rows_of(table)
        assert (outer[:2], inner[:2]) == (["hidden", "(4, 6)"], ["  relu", "(4, 8)"])
        assert (len(outer), len(inner), rest[0]) == (6, 5, "(the rest)")


def test_a_fit_that_fails_leaves_its_table_and_a_broken_stream_stops_nothing(capsys):
    model, data = benchmark(Linear(2), "linear"), (plain.noise(8, 3), plain.noise(8, 2))

    def fail():
        with pytest.raises(ZeroDivisionError):
            fit(model, data, callbacks=[lambda *_: 1 / 0])

    assert rows_of(shown_by(fail))[0][0] == "linear"
    with log_timings(stream := io.StringIO()):
        stream.close()
        assert len(fit(model, data, epochs=2).loss) == 2
