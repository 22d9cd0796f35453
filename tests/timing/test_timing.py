import gc
import io
import logging
import os
import pickle
import re
import time
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import plain
import pytest
from thinc.api import Adam, Linear, Model, Relu, Softmax, add, chain, fix_random_seed, noop

from snnlayers import JaxWrapper, SpikingLayer, benchmark, log_timings, operators

X = np.ones((2, 3), np.float32)


@pytest.fixture
def records(caplog):
    caplog.set_level(logging.DEBUG, "thinc:benchmark")
    return lambda: [record for record in caplog.records if record.name == "thinc:benchmark"]


def build(timed):
    fix_random_seed(0)
    name = benchmark if timed else lambda layer, _: layer
    hidden = chain(name(Relu(8, dropout=0.2), "relu"), name(SpikingLayer(6, dropout=0.2), "snn"))
    return chain(name(hidden, "hidden"), name(Softmax(), "out"))


def train(model):
    x, truths, optimizer = plain.noise(5, 3), np.eye(5, dtype="f"), Adam(0.01)
    model.initialize(X=x, Y=truths)
    for _ in range(3):
        guesses, backprop = model.begin_update(x)
        backprop(guesses - truths)
        model.finish_update(optimizer)
    return model


def test_timing_changes_no_bit_of_training_or_of_the_checkpoint(records):
    checkpoint = train(build(timed=False)).to_bytes()
    assert not records()
    assert train(build(timed=True)).to_bytes() == checkpoint


def test_phases_are_logged_in_order_and_the_trial_pass_is_not(records):
    train(build(timed=True))
    step = ["relu F", "snn F", "hidden F", "out F", "out B", "snn B", "relu B", "hidden B"]
    seen = [f"{record.layer} {record.phase[0]}" for record in records()]
    assert seen == ["relu I", "snn I", "hidden I", "out I", *step * 3]
    last = records()[-1]
    assert last.levelno == logging.DEBUG
    assert last.getMessage() == f"hidden | BACKWARD | {last.seconds:.6f}"


def test_the_label_survives_loading_copying_and_pickling(records):
    source = Linear(2, 3).initialize()
    timed = benchmark(benchmark(Linear(), "first"), "second").from_bytes(source.to_bytes())
    twins = timed.copy(), pickle.loads(pickle.dumps(timed))
    timed.get_param("W")[:] = 0
    for twin in twins:
        np.testing.assert_array_equal(twin.predict(X), source.predict(X))
    assert [record.layer for record in records()] == ["second", "second"]


def test_a_heavy_layer_bears_its_own_cost_and_compilation_is_marked(records):
    def slow(x):
        time.sleep(0.05)
        return x

    @jax.jit
    def heavy(x):  # returns at once, and computes later
        late = jax.pure_callback(slow, jax.ShapeDtypeStruct(x.shape, x.dtype), x)
        return late @ jnp.eye(400)

    lazy = Model("lazy", lambda model, X, is_train: (heavy(X), heavy))
    light = Model("light", lambda model, X, is_train: (np.asarray(X), np.asarray))
    model = chain(benchmark(light.copy()), benchmark(lazy), benchmark(light))
    for _ in range(2):
        y, backprop = model.begin_update(np.ones((400, 400), np.float32))
        backprop(y)
    timed = [record for record in records() if record.layer == "lazy"]
    assert [record.compiled for record in timed] == [True, False, False, False]
    assert timed[0].getMessage().endswith("(compiled)")
    assert all(record.seconds >= 0.05 for record in timed)


def test_timed_models_are_collected():
    watched = []
    for _ in range(100):
        model = benchmark(Linear(2, 3)).initialize()
        model.begin_update(X)
        watched.append(weakref.ref(model.get_param("W")))
    for layer in (SpikingLayer(2, 3), JaxWrapper(lambda p, x: x @ p["W"], {"W": np.eye(3)})):
        y, backprop = benchmark(layer).initialize().begin_update(X)
        backprop(y)
        watched.append(weakref.ref(layer.get_param("W")))
    del model, layer, y, backprop
    jnp.zeros(1).block_until_ready()  # JAX lets go of shared buffers at its next call
    gc.collect()
    assert not any(reference() is not None for reference in watched)


def lines_after(n_calls, name="layer", **options):
    stream, layer = io.StringIO(), benchmark(noop(), name)
    with log_timings(stream, **options):
        layer.initialize()
        for _ in range(n_calls):
            layer.begin_update(X)[1](X)
    return stream.getvalue().splitlines()


def test_a_stream_gets_the_first_calls_and_a_table_or_every_nth_record():
    lines = lines_after(2000)
    assert [line.split("|")[1].strip() for line in lines[:3]] == ["INIT", "FORWARD", "BACKWARD"]
    assert len(lines) == 9 and "after 2,000 steps" in lines[4]
    lines = lines_after(100, every=10)
    assert len(lines) == 1 + 2 * 10
    assert all(re.fullmatch(r"layer \| [A-Z]+ \| \d\.\d{6}", line) for line in lines)


@pytest.mark.parametrize(
    ("environment", "color", "colored"),
    [
        ({}, None, False),
        ({}, True, True),
        ({"FORCE_COLOR": "1"}, None, True),
        ({"FORCE_COLOR": "0"}, None, True),
        ({"FORCE_COLOR": "1", "NO_COLOR": "1"}, None, False),
    ],
)
def test_colour(monkeypatch, environment, color, colored):
    for name in ("FORCE_COLOR", "NO_COLOR"):
        monkeypatch.setenv(name, environment.get(name, ""))
    _, forward, backward = lines_after(1, color=color)
    assert re.match("\x1b\\[38;5;28m" * colored + r"layer +\| FORWARD", forward)
    assert re.match("\x1b\\[38;5;32m" * colored + r"layer +\| BACKWARD", backward)


@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_colour_unless_it_is_refused(monkeypatch, no_color):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("NO_COLOR", no_color)
    monkeypatch.setenv("TERM", "xterm")
    with log_timings(terminal := Terminal()):
        benchmark(noop()).predict(X)
    assert ("\x1b[" in terminal.getvalue()) == (not no_color)


def test_a_file_gets_every_call_without_colour(tmp_path, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    layer = benchmark(noop(), "größe")
    with log_timings(file=tmp_path / "times.log"):
        for _ in range(50):
            layer.predict(X)
    lines = (tmp_path / "times.log").read_text(encoding="utf-8").splitlines()
    assert len(lines) == 50 and all(re.fullmatch(r"größe \| FORWARD \| [\d.]+", s) for s in lines)


def test_a_name_stays_text():
    [line] = lines_after(0, name="100%s {x}\n\x1b[31m", color=False)
    assert line.partition("|")[0].rstrip() == r"100%s {x}\n\x1b[31m"


def test_who_sees_the_lines_under_each_logging_set_up():
    script = """
import logging, sys, numpy, snnlayers, thinc.api
logger = logging.getLogger("thinc:benchmark")
def call(name): snnlayers.benchmark(thinc.api.noop(), name).predict(numpy.ones(1))
call("default")
logging.basicConfig(stream=sys.stdout, format="app %(message)s"); call("stock-root")
logging.root.setLevel(logging.INFO); call("info")
logging.root.setLevel(logging.DEBUG); call("debug")
snnlayers.log_timings(); snnlayers.log_timings(); call("asked")
snnlayers.log_timings(enabled=False); call("off")
"""
    result = plain.run_python(script, env=os.environ | {"FORCE_COLOR": ""})
    assert re.findall(r"(\S*) +\| FORWARD", result.stderr) == ["default", "stock-root", "asked"]
    assert re.findall(r"(.*) \| FORWARD", result.stdout) == ["app debug"]


def test_operators_add_to_those_in_force_and_are_taken_back():
    with Model.define_operators({"+": add}):
        with pytest.raises(KeyError), operators():
            model = (Linear(2) + Linear(2)) @ "sum" >> Relu(4)
            raise KeyError
        assert (Linear(2) + Linear(2)).name == "add"
        with pytest.raises(TypeError, match="Undefined operator: >>"):
            Linear(2) >> Linear(2)
    assert model.initialize(X=X).predict(X).shape == (2, 4)


def test_a_filter_on_the_logger_holds_for_the_display(capsys):
    logger = logging.getLogger("thinc:benchmark")
    model = chain(benchmark(noop(), "wanted"), benchmark(noop(), "unwanted"))
    logger.addFilter(wanted := lambda record: record.layer == "wanted")
    try:
        with log_timings():
            for _ in range(5):
                model.predict(X)
    finally:
        logger.removeFilter(wanted)
    shown = capsys.readouterr().err
    assert shown.count("wanted") == 2 and "unwanted" not in shown
