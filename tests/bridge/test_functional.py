"""What holds in Thinc's own loop holds under `to_jax` and the other routes."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import plain
import pytest
from thinc.api import Adam, Linear, Model, Relu, chain, concatenate, residual

import snnlayers as snn

KEY = jax.random.key(0)


@pytest.fixture
def x():
    return plain.spikes(6, 12, 4, rate=0.4)


def test_freezing_holds_against_optax_and_its_weight_decay(x):
    model = chain(snn.SpikingLayer(5, max_delay=3), snn.with_time(Linear(2))).initialize(X=x)
    first, last = snn.freeze(model.layers[0], "delay"), snn.freeze(model.layers[1]).layers[0]
    before = (
        first.get_param("delay").copy(),
        last.get_param("W").copy(),
        first.get_param("W").copy(),
    )
    (params, apply), optimizer = snn.to_jax(model), optax.adamw(0.3, weight_decay=1.0)
    gradient = jax.grad(lambda p: apply(p, x).sum())(params)
    assert not gradient["0.SpikingLayer"]["delay"].any()
    params = optax.apply_updates(
        params, optimizer.update(gradient, optimizer.init(params), params)[0]
    )
    np.testing.assert_allclose(
        snn.set_params(model, params).predict(x), apply(params, x), atol=1e-5
    )
    np.testing.assert_array_equal(first.get_param("delay"), before[0])
    np.testing.assert_array_equal(last.get_param("W"), before[1])
    assert (first.get_param("W") != before[2]).all()


@pytest.mark.parametrize("wrap", [snn.jit, snn.data_parallel, snn.Stream])
@pytest.mark.parametrize(
    "make", [lambda: Linear(2), lambda: chain(Relu(3), snn.SpikingLayer(2, normalize=True))]
)
def test_freezing_after_a_twin_was_made_holds_in_it(x, make, wrap):
    model = make().initialize(X=x[0])
    twin, before = wrap(model), snn.freeze(model.copy()).to_bytes()
    snn.freeze(model)
    y, backprop = twin.begin_update(x[0])
    backprop(np.ones_like(y))
    model.finish_update(Adam(0.1, L2=0.1))
    assert model.to_bytes() == before


def test_the_rate_penalty_holds_in_training_and_is_never_left_out_in_silence(x):
    layer = snn.add_rate_penalty(snn.SpikingLayer(5).initialize(X=x), target=0.5, strength=3)
    y, backprop = layer.begin_update(x)
    backprop(np.zeros_like(y))
    params, apply = snn.to_jax(layer)
    penalty = 3 * np.mean((y.mean(axis=(0, 1)) - 0.5) ** 2)
    assert apply.run(params, x).penalty == pytest.approx(penalty, rel=1e-5)
    for loss in (lambda p: 0 * apply(p, x, key=KEY).sum(), lambda p: apply.run(p, x).penalty):
        plain.assert_all_close(
            [jax.grad(loss)(params)["0.SpikingLayer"]["W"]], [layer.get_grad("W")]
        )
    with pytest.raises(ValueError, match="has a rate penalty"):
        jax.grad(lambda p: apply(p, x).sum())(params)
    np.testing.assert_array_equal(apply(params, x), y)
    assert jax.grad(lambda x: apply(params, x).sum())(x).any()


def test_running_statistics_are_carried_and_written_back(x):
    model = chain(snn.SpikingLayer(5, normalize=True), snn.LI()).initialize(X=x)
    other, (params, apply), statistics = model.copy(), snn.to_jax(model), None
    for batch in (3 * x, 1 - x):
        other.begin_update(batch)
        statistics = jax.jit(apply.run)(params, batch, key=KEY, statistics=statistics).statistics
    snn.set_params(model, params, statistics)
    for name in ("running_mean", "running_variance"):
        plain.assert_all_close(*([m.layers[0].get_param(name)] for m in (model, other)))
    plain.assert_all_close([apply.run(params, x, statistics=statistics).y], [other.predict(x)])


def test_values_out_of_range_act_as_at_their_bounds_on_every_route(x):
    layer = snn.SpikingLayer(5, neuron=snn.LI(learn="tau_mem"), max_delay=3).initialize(X=x)
    expected = plain.with_values(
        layer.copy(), W=layer.get_param("W"), delay=3, tau_mem=0.2
    ).predict(x)
    for name, value in {"delay": 50, "tau_mem": -1}.items():
        layer.get_param(name)[:] = value
    params, apply = snn.to_jax(layer)
    found = (
        layer.predict(x),
        snn.Stream(layer)(x),
        snn.data_parallel(layer).predict(x),
        apply(params, x),
    )
    plain.assert_all_close(found, [expected] * 4)


def twice(layer):
    """A combinator of a user's, which finds its child by a ref and calls it twice."""

    def forward(model, X, is_train):
        return model.get_ref("inner")(model.get_ref("inner")(X, is_train)[0], is_train)[0], None

    return Model("twice", forward, layers=[layer], refs={"inner": layer})


def test_state_passes_through_a_users_combinator(x):
    model = chain(twice(snn.SpikingLayer(4, max_delay=2).initialize(X=x)), residual(snn.LI()))
    expected, (params, apply), stream = model.predict(x), snn.to_jax(model), snn.Stream(model)
    state, carried, streamed = None, [], []
    for chunk in np.split(x, 3, axis=1):
        y, state, *_ = apply.run_chunk(params, state, chunk)
        carried.append(y), streamed.append(stream(chunk))
    plain.assert_all_close([np.concatenate(ys, 1) for ys in (carried, streamed)], [expected] * 2)


def test_a_gradient_flows_through_carried_state(x):
    params, apply = snn.to_jax(snn.SpikingLayer(3, neuron=snn.LI(), recurrent=True).initialize(X=x))

    def in_chunks(params):
        def step(state, chunk):
            result = apply.run_chunk(params, state, chunk)
            return result.state, result.y.sum()

        first, *others = np.split(x, 3, axis=1)
        state, total = step(None, first)
        return total + jax.lax.scan(step, state, jnp.stack(others))[1].sum()

    losses = in_chunks, lambda params: apply(params, x).sum()
    plain.assert_all_close(*(jax.tree.leaves(jax.grad(loss)(params)) for loss in losses))


def test_thincs_concatenate_is_lowered(x):
    model = concatenate(snn.Readout(2), snn.Readout(3)).initialize(X=x)
    params, apply = snn.to_jax(model)
    plain.assert_all_close([apply(params, x)], [model.predict(x)])


def test_a_mistyped_key_or_another_models_state_is_refused(x):
    params, apply = snn.to_jax(chain(snn.SpikingLayer(3), snn.LI()).initialize(X=x))
    with pytest.raises(ValueError, match="earlier result of this model"):
        apply.run_chunk(params, apply.run(params, x).state[:1], x)
    params["0.SpikingLayer"]["delay"] = jnp.ones((3, 4))
    with pytest.raises(ValueError, match=r"must have the keys .*'W', 'b'.*; got .*'delay'"):
        apply(params, x)


def test_only_a_chunk_leaves_a_short_samples_votes_unscaled(x):
    model = snn.Readout(2).initialize(X=x)
    params, apply = snn.to_jax(model)
    found = apply.run(params, x[:, :4]).y, apply.run_chunk(params, None, x[:, :4]).y
    plain.assert_all_close(found, [model.predict(x[:, :4]), snn.Stream(model)(x[:, :4])])


@pytest.mark.parametrize("before", [lambda model: model, lambda model: snn.unfreeze(model)])
def test_a_stock_layer_read_from_a_file_is_frozen_in_a_plain_loop(x, before):
    saved = snn.freeze(Linear(2, 4).initialize(), "W")
    layer = before(Linear(2, 4)).from_bytes(saved.to_bytes())
    layer.begin_update(x[0])[1](np.ones((12, 2), np.float32))
    layer.finish_update(Adam(0.1))
    assert (layer.get_param("W") == saved.get_param("W")).all() and layer.get_param("b").all()
