"""The compiled step against Thinc's own loop."""

import copy
import logging
import os
import pickle
import time
from functools import partial

import jax
import numpy as np
import optax
import plain
import pytest
import thinc.api
from thinc.api import (
    SGD,
    Adam,
    CategoricalCrossentropy,
    Linear,
    Model,
    Optimizer,
    RAdam,
    Relu,
    Softmax,
    chain,
    decaying,
    fix_random_seed,
    set_dropout_rate,
    warmup_linear,
)

import snnlayers as snn
from snnlayers.kernels import fused
from snnlayers.timing.compilations import COUNT
from snnlayers.training.steps import compiled

X, LABELS = np.uint8(np.random.default_rng(0).random((40, 12, 4)) < 0.3), np.arange(40) % 3
TRUTHS = np.eye(3, dtype=np.float32)[LABELS]
OPTIMIZERS = {
    "Adam": lambda: Adam(warmup_linear(0.01, 5, 30), L2=0.05, grad_clip=0.1),
    "Adam with L2": lambda: Adam(0.003, L2=0.1, L2_is_weight_decay=False, beta1=[0.8, 0.85, 0.9]),
    "RAdam": lambda: RAdam(0.02, L2=0.01, grad_clip=0),
    "SGD": lambda: SGD(decaying(0.05, 0.1), L2=0.01, use_averages=False),
}


def rich():
    """Delays, learned time constants, normalisation, dropout, a penalty and frozen parts."""
    fix_random_seed(0)
    neuron = snn.LIF(learn=["tau_mem", "threshold"])
    first = snn.SpikingLayer(6, neuron=neuron, max_delay=3, normalize=True, dropout=0.2, dt=0.5)
    second = snn.add_rate_penalty(snn.SpikingLayer(5, recurrent_delay=(0.5, 2), dt=0.5))
    layers = (
        first,
        snn.freeze(snn.with_time(Linear(5))),
        snn.freeze(second, "W"),
        snn.Readout(3, dt=0.5),
    )
    return chain(*layers).initialize(X=X)


def small(*more):
    fix_random_seed(0)
    return chain(snn.SpikingLayer(6, max_delay=3), *more, snn.Readout(3)).initialize(X=X)


def values_of(model):
    return [node.get_param(name).copy() for node in model.walk() for name in node.param_names]


def tables_of(model, optimizer):
    keys = [(node.id, name) for node in model.walk() for name in node.param_names]
    tables = optimizer.mom1, optimizer.mom2, optimizer.averages or {}, optimizer.nr_update
    return [np.array(table[key]) for table in tables for key in keys if key in table]


def plain_step(model, optimizer, rows=slice(8)):
    guesses, backprop = model.begin_update(X[rows])
    backprop((guesses - TRUTHS[rows]) / len(guesses))
    model.finish_update(optimizer)
    optimizer.step_schedules()
    return -np.log(guesses[TRUTHS[rows] > 0]).mean()


def plain_fit(model, optimizer, epochs):
    for _ in range(epochs):
        for rows in np.split(np.random.permutation(40), 5):
            plain_step(model, optimizer, rows)


@pytest.fixture
def calls(monkeypatch):
    """For each call of a compiled step, how many steps it took."""
    counts, take = [], compiled.CompiledSteps.take

    def spy(*args):
        taken = take(*args)
        counts.append(0 if taken is None else len(taken.scores))
        return taken

    monkeypatch.setattr(compiled.CompiledSteps, "take", spy)
    monkeypatch.setattr(compiled, "_SECONDS_A_CALL", 1e3)
    return counts


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_twenty_steps_of_fit_match_twenty_of_thincs_loop(name, backend, calls):
    results = []
    for train in (
        plain_fit,
        lambda m, o, n: snn.fit(
            m, (X, LABELS), epochs=n, batch_size=8, optimizer=o, progress=False
        ),
    ):
        model, optimizer = rich(), OPTIMIZERS[name]()
        train(model, optimizer, 4)
        results.append(
            [*values_of(model), *tables_of(model, optimizer), np.array(optimizer.learn_rate)]
        )
    plain.assert_all_close(*results, 2e-3)
    assert calls == [1, 4, 5, 5, 5]


def test_how_many_steps_go_in_a_call_changes_no_bit(monkeypatch):
    results = []
    for seconds in (0, 1e3):
        monkeypatch.setattr(compiled, "_SECONDS_A_CALL", seconds)
        snn.fit(
            model := rich(),
            (X, LABELS),
            epochs=2,
            batch_size=8,
            optimizer=OPTIMIZERS["Adam"](),
            progress=False,
        )
        results.append(np.concatenate(values_of(model), axis=None))
    np.testing.assert_array_equal(*results)


def test_a_trainer_follows_what_the_user_does_between_its_steps(calls):
    def meddle(model, optimizer, step):
        first = model.layers[0]
        if step == 2:
            first.get_param("W")[0] *= 0.5
        if step == 4:
            snn.freeze(first, "delay")
            optimizer.learn_rate *= 2
        if step == 6:
            set_dropout_rate(model, 0.5)
            snn.set_value(model.layers[2], "threshold", 0.8)
        if step == 8:
            snn.unfreeze(first)
            optimizer.mom1[first.id, "W"][:] = 0
        if step == 10:  # a gradient of the user's own counts toward the next update
            first.inc_grad("W", np.ones((6, 4), np.float32))

    results = []
    for is_compiled in (False, True):
        model, optimizer, losses = rich(), Adam(0.005), []
        trainer = snn.Trainer(model, optimizer)
        for step in range(13):
            meddle(model, optimizer, step)
            losses.append(
                trainer.step(X[:8], LABELS[:8]) if is_compiled else plain_step(model, optimizer)
            )
        results.append([np.array(losses), *values_of(model), *tables_of(model, optimizer)])
    plain.assert_all_close(*results, 2e-3)
    assert calls == [1] * 10 + [0, 1, 1]


@pytest.mark.parametrize(
    "read",
    [
        lambda m: m,
        lambda m: m.copy(),
        copy.deepcopy,
        lambda m: pickle.loads(pickle.dumps(m)),
        lambda m: small().from_bytes(m.to_bytes()),
    ],
)
def test_the_model_and_the_optimizer_always_read_as_current(read):
    expected, own = small(), Adam(0.01)
    model, optimizer = small(), Adam(0.01)
    trainer = snn.Trainer(model, optimizer)
    for _ in range(2):
        plain_step(expected, own)
        trainer.step(X[:8], LABELS[:8])
        plain.assert_all_close(values_of(read(model)), values_of(expected))
    plain_step(expected, own)
    trainer.step(X[:8], LABELS[:8])
    del trainer
    plain.assert_all_close(
        tables_of(model, pickle.loads(pickle.dumps(optimizer))), tables_of(expected, own), 1e-3
    )
    assert type(optimizer) is Optimizer


def test_nan_stops_before_the_weights_even_in_the_middle_of_a_call(calls):
    model, expected, spoilt = small(), small(), X.astype(np.float32)
    order = np.random.RandomState(1).permutation(40)
    spoilt[order[24], 0, 0] = np.nan
    optimizer, own = (Adam([0.01, 0.02, 0.03, 0.04, 0.05]) for _ in range(2))
    np.random.seed(1)
    with pytest.raises(FloatingPointError, match=r"in epoch 1: .*its input holds NaN"):
        snn.fit(model, (spoilt, LABELS), batch_size=8, optimizer=optimizer, progress=False)
    for rows in np.split(order, 5)[:3]:
        plain_step(expected, own, rows)
    plain.assert_all_close(values_of(model), values_of(expected))
    assert calls == [1, 2, 0] and optimizer.learn_rate == 0.04


def counting(seen):
    def forward(model, X, is_train):
        seen.append(is_train)
        return X, lambda dY: dY

    return Model("counting", forward)


class Halving(Optimizer):
    def __call__(self, key, weights, gradient, **options):
        return super().__call__(key, weights, gradient * 0.5, **options)[0], gradient.fill(0)


@pytest.mark.parametrize("foreign", ["layer", "loss", "optimizer"])
def test_only_what_is_foreign_goes_the_plain_way(foreign, passes):
    seen, results = [], []
    for is_compiled in (False, True):
        model = small(snn.LI(), *([counting(seen)] if foreign == "layer" else []))
        optimizer = Halving(0.01) if foreign == "optimizer" else Adam(0.01)
        trainer = snn.Trainer(
            model, optimizer, CategoricalCrossentropy() if foreign == "loss" else None
        )
        step = partial(plain_step, model, optimizer)
        step = partial(trainer.step, X[:8], LABELS[:8]) if is_compiled else step
        step()
        passes.clear(), seen.clear()
        for _ in range(3):
            step()
        results.append([*values_of(model), *tables_of(model, optimizer)])
    plain.assert_all_close(*results, 1e-3)
    assert len(passes) == (6 if foreign == "layer" else 3)
    assert seen == [True] * 3 * (foreign == "layer")


def test_tied_weights_stay_tied():
    def tied():
        fix_random_seed(0)
        model = chain(Relu(4, 4), Relu(4, 4), Softmax(3, 4)).initialize()
        model.layers[1].set_param("W", model.layers[0].get_param("W"))
        return model

    rows, (model, expected), optimizer = plain.noise(8, 4), (tied(), tied()), Adam(0.05)
    trainer = snn.Trainer(model, Adam(0.05))
    for _ in range(3):
        trainer.step(rows, LABELS[:8])
        guesses, backprop = expected.begin_update(rows)
        backprop((guesses - TRUTHS[:8]) / 8)
        expected.finish_update(optimizer)
    plain.assert_all_close(values_of(model), values_of(expected))


@pytest.mark.parametrize("more", [lambda: (), lambda: (counting([]),)])
def test_an_optax_optimizer_moves_values_as_thincs_does(more):
    expected, own = snn.freeze(small(*more()), "b"), Adam(0.01, grad_clip=0, L2=0.1, eps=1e-12)
    model = snn.freeze(small(*more()), "b")
    trainer = snn.Trainer(model, optax.adamw(0.01, eps=1e-12, weight_decay=0.1))
    for _ in range(5):
        plain_step(expected, own)
        trainer.step(X[:8], LABELS[:8])
    plain.assert_all_close(values_of(model), values_of(expected), 2e-3)


def test_a_run_with_optax_resumes_to_the_bit(tmp_path):
    def run(file, callbacks=(), rate=0.02):
        noise = optax.add_noise(1e-6, 0.5, key=jax.random.key(0))
        optimizer = optax.chain(noise, optax.adam(optax.linear_schedule(rate, 0.0, 20)))
        options = {"epochs": 3, "batch_size": 8, "schedule": "cosine", "callbacks": callbacks}
        snn.fit(
            model := small(),
            (X, LABELS),
            optimizer=optimizer,
            checkpoint=file,
            progress=False,
            **options,
        )
        return np.concatenate(values_of(model), axis=None)

    with pytest.raises(ZeroDivisionError):
        run(tmp_path / "broken", [lambda model, history: 1 / (len(history.loss) - 2)])
    with pytest.raises(ValueError, match="another run: the optimizer's kind is one of optax's"):
        run(tmp_path / "broken", rate=0.01)
    np.testing.assert_array_equal(run(tmp_path / "broken"), run(tmp_path / "whole"))
    with pytest.raises(TypeError, match="needs one of Thinc's optimizers"):
        snn.fit(small(), (X, LABELS), optimizer=optax.adam(0.1), learn_rates={"delay": 1})


@pytest.mark.parametrize(
    "loss", ["count", "rate", "peak", "mse", "first_spike", "bernoulli", "cross_entropy"]
)
def test_each_loss_is_the_same_compiled_on_unequal_lengths_and_padded_batches(loss, calls):
    ends = {
        "first_spike": lambda: snn.FirstSpikeReadout(3),
        "bernoulli": lambda: snn.with_time(thinc.api.Sigmoid(3)),
        "cross_entropy": lambda: snn.Readout(3, reduce=None),
    }
    samples, results = [x[: 4 + i] for i, x in enumerate(X[:7].astype(np.float32))], []
    targets = list(LABELS[:7])
    if loss in ("mse", "bernoulli", "cross_entropy"):
        targets = [TRUTHS[: len(sample)] for sample in samples]
    for optimizer in (Halving(0.01, eps=1e-12, grad_clip=0), Adam(0.01, eps=2e-12, grad_clip=0)):
        fix_random_seed(0)
        end = ends.get(loss, lambda: snn.SpikingLayer(3))()
        model = chain(snn.DelayedSynapse(4, max_delay=2), end).initialize(X=samples)
        trainer = snn.Trainer(model, optimizer, loss)
        losses = [trainer.step(samples[:size], targets[:size]) for size in (7, 6, 4, 5)]
        results.append([np.array(losses), *values_of(model)])
    plain.assert_all_close(*results, 1e-3)
    assert calls == [1] * 4


def test_a_trainer_takes_names_and_any_batch_size_and_names_a_mistake():
    model = chain(snn.SpikingLayer(4), snn.Readout())
    trainer, names = snn.Trainer(model, Adam(0.01)), np.array(["a", "b", "c"])[LABELS]
    trainer.step(X, names)
    start = COUNT.compilations
    for size in range(1, 40):
        assert np.isfinite(trainer.step(X[:size], names[:size]))
    assert COUNT.compilations - start <= 10 and model.attrs["class_names"] == ["a", "b", "c"]
    before = values_of(model)
    for batch, message in [
        ((X[:2], [0, 3]), "labels must be whole numbers from 0 to 2"),
        ((X[:2, :, :3], [0, 1]), "must have nI=4"),
        ((X[:1], ["d"]), "'d'"),
    ]:
        with pytest.raises(ValueError, match=message):
            trainer.step(*batch)
    plain.assert_all_close(values_of(model), before, 0)


def sleeping(forward_seconds, backward_seconds):
    def wait(seconds, x):
        return jax.pure_callback(
            lambda x: time.sleep(seconds) or x, jax.ShapeDtypeStruct(x.shape, x.dtype), x
        )

    slow = jax.custom_vjp(lambda x: wait(forward_seconds, x))
    slow.defvjp(lambda x: (slow(x), None), lambda _, dy: (wait(backward_seconds, dy),))
    return snn.JaxWrapper(lambda params, x: slow(x))


def test_timed_layers_have_their_own_times_inside_the_step(caplog, calls):
    def build(timer):
        fix_random_seed(0)
        inner = chain(timer(sleeping(0.03, 0), "early"), timer(sleeping(0, 0.06), "late"))
        layers = timer(snn.SpikingLayer(6, max_delay=3), "first"), timer(inner, "both")
        return chain(*layers, timer(snn.Readout(3), "last"))

    results = []
    with caplog.at_level(logging.DEBUG, "thinc:benchmark"):
        for timer in (lambda layer, name: layer, snn.benchmark):
            snn.fit(
                model := build(timer), (X[:24], LABELS[:24]), epochs=1, batch_size=8, progress=False
            )
            results.append(values_of(model))
    plain.assert_all_close(*results, 1e-5)
    records = [r for r in caplog.records if getattr(r, "phase", "INIT") != "INIT"]
    order = [f"{name} FORWARD" for name in ("first", "early", "late", "both", "last")]
    order += [f"{name} BACKWARD" for name in ("last", "late", "early", "both", "first")]
    assert [f"{r.layer} {r.phase}" for r in records] == 3 * order and sum(calls) == 6
    least = np.reshape([record.seconds for record in records], (3, -1)).min(axis=0)
    slept = np.array([0, 0.03, 0, 0.03, 0, 0, 0.06, 0, 0.06, 0])
    assert (least >= slept).all() and (least < slept + 0.025).all()


@pytest.mark.parametrize("normalize", [False, True])
def test_data_parallelism_takes_the_compiled_step_and_the_kernels(
    calls, backend, normalize, monkeypatch
):
    results, shapes, run = [], [], fused.run
    monkeypatch.setattr(fused, "run", lambda *args: shapes.append(args[3].shape) or run(*args))
    for wrap in (lambda model: model, snn.data_parallel):
        snn.fit(
            wrap(model := small(snn.SpikingLayer(4, normalize=normalize))),
            (X, LABELS),
            epochs=1,
            batch_size=14,
            progress=False,
        )
        results.append(values_of(model))
    plain.assert_all_close(*results, 1e-3)
    assert calls[-3:] == [1, 1, 1]
    assert ((4, 12, 4) in shapes) == (backend == "kernels")  # a device's share of 14 samples


def test_devices_with_unequal_shares_or_none_weigh_each_step_alike():
    samples, results = [x[: 3 + 2 * i] for i, x in enumerate(X[:5])], []
    for wrap in (lambda model: model, snn.data_parallel):
        fix_random_seed(0)
        model = chain(snn.SpikingLayer(5), snn.Readout(3, reduce=None)).initialize(X=X)
        loss = snn.Trainer(wrap(model), SGD(0.1)).step(samples, [LABELS[: len(x)] for x in samples])
        results.append([np.array(loss), *values_of(model)])
    plain.assert_all_close(*results)


def test_evaluate_makes_one_compiled_call_a_batch(passes):
    model = small(snn.LI())
    expected = np.mean(model.predict(X).argmax(axis=1) == LABELS)
    passes.clear()
    assert snn.evaluate(model, (X, LABELS), batch_size=20) == expected and len(passes) == 2


JOB = """
import jax, numpy as np, snnlayers as snn
from thinc.api import Adam, fix_random_seed
hits = []
jax.monitoring.register_event_listener(lambda event, **_: hits.append(event.endswith("cache_hits")))
fix_random_seed(0)
trainer = snn.Trainer(snn.Readout(2), Adam(0.1))
losses = [trainer.step(np.ones((2, 3, 4)), [0, 0]) for _ in range(2)]
print(sum(hits), jax.config.jax_compilation_cache_dir, losses[1])
"""


def test_a_compiled_step_is_kept_on_disk_where_only_its_user_can_write(tmp_path):
    env = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "JAX_ENABLE_COMPILATION_CACHE": "true"}
    first, second = (plain.run_python(JOB, env=env) for _ in range(2))
    assert first.stdout.startswith("0 None") and second.stdout == "1" + first.stdout[1:]
    assert not second.stderr
    folder = tmp_path / "snnlayers-steps"
    folder.chmod(0o777)
    assert plain.run_python(JOB, env=env).stdout == first.stdout
    folder.chmod(0o700)
    (file,) = folder.glob("*-cache")
    file.write_bytes(file.read_bytes()[:-40])
    damaged = plain.run_python(JOB, env=env)
    assert damaged.stdout == first.stdout and not damaged.stderr and not file.exists()
