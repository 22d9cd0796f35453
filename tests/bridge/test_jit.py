import logging
import pickle

import jax
import jax.numpy as jnp
import models
import numpy as np
import optax
import plain
import pytest
import thinc.api
from thinc.api import Adam, Dropout, Linear, Model, Relu, Softmax, chain, set_dropout_rate, use_ops

import snnlayers as snn
from snnlayers import Readout, SpikingLayer, benchmark, get_value, jit, set_params, to_jax


@pytest.fixture(autouse=True)
def _compile_at_every_size(monkeypatch):
    monkeypatch.setattr("snnlayers.bridge.routes.jit.LEAST_WORK", 0)
    monkeypatch.setattr("snnlayers.bridge.ops.LEAST_MULTIPLY_ADDS", 1)


@pytest.mark.parametrize("make", models.MODELS)
def test_training_under_jit_and_jax_ops_matches_numpy_ops(make, passes):
    params, output = models.train(make, optimizer=Adam(1e-3))
    with use_ops("jax"):
        on_ops = models.train(make, optimizer=Adam(1e-3))
    compiled = models.train(make, lambda model: passes.clear() or jit(model), optimizer=Adam(1e-3))
    assert len(passes) == 21
    for other_params, other_output in (on_ops, compiled):
        plain.assert_all_close([*other_params, other_output], [*params, output], 1e-3)


@pytest.mark.parametrize(
    "name",
    ["ClippedLinear", "HardSigmoid", "HardSwish", "HardSwishMobilenet", "Sigmoid", "Swish"],
)
def test_stock_activations_have_thincs_own_gradients(name, passes):
    x, dy, results = 3 * plain.noise(6, 3), plain.noise(6, 3), []
    model = getattr(thinc.api, name)(3, init_W=thinc.api.glorot_uniform_init).initialize(X=x)
    for form in (model, jit(model)):
        y, backprop = form.begin_update(x)
        results.append([y, backprop(dy), *plain.take_gradients(model)])
    plain.assert_all_close(*results)
    assert len(passes) == 1


@pytest.mark.parametrize("name", ["ReluK", "Maxout"])
def test_at_a_bound_or_a_tie_too(name):
    x, results = np.zeros((6, 3), np.float32), []
    model = getattr(thinc.api, name)(3).initialize(X=x)
    for form in (model, jit(model)):
        results.append([form.begin_update(x)[1](x + 1), *plain.take_gradients(model)])
    plain.assert_all_close(*results)


def test_dish_has_its_true_gradient():
    """Thinc's own backprop takes the slope at the layer's input."""
    x = plain.noise(6, 3)
    model = thinc.api.Dish(3).initialize(X=x)
    z = np.float64(x @ model.get_param("W").T)
    slope = 0.5 + z / np.sqrt(1 + z**2) - 0.5 * z**3 / (1 + z**2) ** 1.5
    dx = jit(model).begin_update(x)[1](np.ones_like(x))
    plain.assert_all_close([dx], [slope @ model.get_param("W")])


def test_checkpoints_copies_and_pickles(backend, tmp_path):
    model, x = models.spiking()
    compiled, expected = jit(model).initialize(X=x), model.predict(x)
    assert compiled.to_bytes() == model.to_bytes()
    snn.save(compiled, tmp_path)
    twins = compiled.copy(), pickle.loads(pickle.dumps(compiled)), snn.load(tmp_path)
    snn.set_value(model.layers[-1], "W", 0)
    np.testing.assert_allclose(compiled.predict(x), 1 / 3, rtol=1e-5)
    for twin in twins:
        np.testing.assert_allclose(twin.predict(x), expected, atol=1e-5)


def test_dropout_stays_random_and_follows_its_rate(passes):
    model, x = jit(chain(Dropout(0.5), thinc.api.noop())), np.ones((200, 50), np.float32)
    assert (model.begin_update(x)[0] != model.begin_update(x)[0]).any()
    for rate in (0.2, 0.7, 0):
        set_dropout_rate(model, rate)
        y, backprop = model.begin_update(x)
        assert (y == 0).mean() == pytest.approx(rate, abs=0.02)
        np.testing.assert_allclose(y.max(), 1 / (1 - rate), rtol=1e-6)
        np.testing.assert_array_equal(backprop(x), y)
    assert len(passes) == 5 and (model.predict(x) == 1).all()


def test_timed_and_unknown_layers_are_boundaries_and_run_at_every_call(passes, caplog):
    calls = []

    def count(model, X, is_train):
        calls.append(type(X))
        return X, lambda dY: dY

    x = plain.noise(4, 3)
    timed = benchmark(chain(Relu(5), Relu(5)), "middle")
    model = chain(chain(Relu(5), Relu(5)), timed, Model("count", count), Linear(2), Relu(2))
    expected = model.initialize(X=x).predict(x)
    calls.clear()
    with caplog.at_level(logging.DEBUG, "thinc:benchmark"):
        for _ in range(3):
            y, backprop = jit(model).begin_update(x)
            backprop(y)
    np.testing.assert_allclose(y, expected, atol=1e-6)
    assert len(passes) == 9 and calls == [np.ndarray] * 3
    assert [r.phase for r in caplog.records if hasattr(r, "phase")] == ["FORWARD", "BACKWARD"] * 3


def test_mistakes_read_as_they_do_without_jit():
    model, x = models.spiking()
    with pytest.raises(ValueError, match="call initialize"):
        jit(model).predict(x)
    with pytest.raises(ValueError, match="must have nI=5 features"):
        jit(model).initialize(X=x).predict(x[..., :4])


@pytest.mark.parametrize("make", models.MODELS[:3])
def test_to_jax_has_the_models_output_and_gradient(make):
    model, x = make()
    truths = np.eye(3, dtype=np.float32)[np.arange(7) % 3]
    params, apply = to_jax(model.initialize(X=x))
    *_, last = (params[key] for key in sorted(params))
    last["W"] = jnp.asarray(plain.noise(*last["W"].shape))
    guesses, backprop = set_params(model, params)(x, is_train=False)
    backprop(guesses - truths)
    np.testing.assert_allclose(jax.jit(apply)(params, x), guesses, atol=1e-5)
    gradients = jax.jit(jax.grad(lambda p: -(truths * jnp.log(apply(p, x))).sum()))(params)
    first = next(node for node in model.walk(order="dfs_pre") if node.param_names)
    plain.assert_all_close([gradients[f"0.{first.name}"]["W"]], [first.get_grad("W")], 1e-3)


def test_to_jax_takes_vmap_forward_mode_and_hessians():
    x = plain.noise(1, 3)
    model = Softmax(4, init_W=thinc.api.glorot_uniform_init).initialize(X=x)
    (params, apply), p, weight = to_jax(model), model.predict(x)[0], model.get_param("W")
    hessian = jax.hessian(lambda row: -jnp.log(apply(params, row[None])[0, 0]))(x[0])
    np.testing.assert_allclose(
        hessian, weight.T @ (np.diag(p) - np.outer(p, p)) @ weight, atol=1e-5
    )

    x = plain.spikes(3, 2, 10, 4)
    model = chain(SpikingLayer(3, max_delay=2), Readout(2)).initialize(X=x[0])
    params, apply = to_jax(model)
    mapped = jax.jit(jax.vmap(apply, (None, 0)))(params, x)
    np.testing.assert_allclose(mapped[2], model.predict(x[2]), atol=1e-5)
    modes = [jax.tree.leaves(jax.jit(d(apply))(params, x[0])) for d in (jax.jacfwd, jax.jacrev)]
    plain.assert_all_close(*modes)


def test_optax_trains_and_the_result_is_written_back():
    X, labels = snn.data.interval_task(64, n_classes=2, span=5)
    model = chain(SpikingLayer(16, max_delay=5), Readout(2)).initialize(X=X)
    (params, apply), optimizer = to_jax(model), optax.adam(0.05)

    @jax.jit
    def step(params, state):
        gradient = jax.grad(lambda p: -jnp.log(apply(p, X)[np.arange(64), labels]).mean())(params)
        updates, state = optimizer.update(gradient, state)
        return optax.apply_updates(params, updates), state

    state = optimizer.init(params)
    for _ in range(60):
        params, state = step(params, state)
    np.testing.assert_allclose(set_params(model, params).predict(X), apply(params, X), atol=1e-4)
    assert snn.evaluate(model, (X, labels)) > 0.9 and get_value(model.layers[0], "delay").max() <= 5
    with pytest.raises(ValueError, match="must have the shapes"):
        set_params(model, {})
