import numpy as np
import plain
import pytest
from thinc.api import Linear, Relu, Softmax, chain, fix_random_seed, residual, set_dropout_rate

import snnlayers
from snnlayers import (
    LI,
    LIF,
    DelayedSynapse,
    Readout,
    Repeat,
    SpikingLayer,
    get_value,
    operators,
    reduce_time,
    with_time,
)


def test_delays_and_feedback_match_a_plain_loop(backend):
    x = plain.spikes(2, 40, 6)
    layer = plain.with_values(SpikingLayer(5, 6, max_delay=7, recurrent=True), b=0.05)
    steps = get_value(layer, "delay").astype(int)
    current = plain.delayed(x, get_value(layer, "W"), steps) + 0.05
    voltage, expected = np.zeros((2, 5)), np.zeros((2, 40, 5))
    for t in range(40):
        feedback = expected[:, t - 1] @ get_value(layer, "W_rec").T
        voltage = np.exp(-0.1) * voltage + current[:, t] + feedback
        expected[:, t] = voltage >= 1
        voltage -= expected[:, t]
    assert expected.sum() > 20
    np.testing.assert_array_equal(layer.predict(x), expected)


@pytest.mark.parametrize("max_delay", [0, 3])
def test_a_flat_batch_is_held_and_gives_rates(max_delay):
    x, dy = plain.noise(4, 6), plain.noise(4, 5)
    layer = SpikingLayer(5, n_steps=12, max_delay=max_delay).initialize(X=x)
    results = []
    for model in (layer, chain(Repeat(12), layer, reduce_time("mean"))):
        y, backprop = model.begin_update(x)
        results.append([y, backprop(dy), *plain.take_gradients(model)])
    assert results[0][0].any()
    plain.assert_all_close(*results)


@pytest.mark.parametrize("sample", ["spikes", "zeros", "none"])
@pytest.mark.parametrize("options", [{}, {"max_delay": 8, "recurrent": True}], ids=str)
def test_four_default_layers_all_fire_and_all_learn(sample, options):
    x = plain.spikes(16, 100, 50, rate=0.05)
    model = chain(*(SpikingLayer(40, nI, **options) for nI in (50, 40, 40, 40)))
    model.initialize(X={"spikes": x, "zeros": 0 * x, "none": None}[sample])
    y, backprop = model.begin_update(x)
    backprop(plain.noise(*y.shape))
    for layer in model.layers:
        x = layer.predict(x)
        rates = x.mean(axis=(0, 1))
        assert 0.02 < rates.mean() < 0.2 and rates.max() < 0.5 and np.mean(rates > 0) > 0.9
        assert np.mean(layer.get_grad("W") != 0) > 0.9


@pytest.mark.parametrize(
    ("make_input", "options"),
    [
        (lambda: 1e-3 * plain.noise(16, 50, 20), {}),
        (lambda: 100 + 30 * plain.noise(16, 50, 20), {}),
        (lambda: np.random.randint(256, size=(16, 20), dtype=np.uint8), {}),
        (lambda: plain.noise(1, 20), {"normalize": True}),
        (lambda: np.ones((16, 50, 20)), {}),
        (lambda: plain.spikes(16, 50, 20), {"normalize": True}),
        (lambda: plain.spikes(16, 50, 20), {"neuron": LIF(tau_syn=5, threshold=20)}),
        (lambda: plain.spikes(16, 50, 20), {"neuron": LIF(refractory=30)}),
    ],
)
def test_any_scale_of_input_and_any_neuron_start_out_firing(make_input, options):
    x = make_input()
    assert 0.005 < SpikingLayer(32, **options).initialize(X=x).predict(x).mean() < 0.25


def test_a_separate_synapse_and_neuron_start_out_firing():
    x = plain.spikes(16, 100, 50, rate=0.05)
    model = chain(DelayedSynapse(30, max_delay=5), LIF()).initialize(X=x)
    assert 0.02 < model.predict(x).mean() < 0.2


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("nested", [False, True])
def test_no_hidden_layer_takes_the_width_of_the_labels(timed, nested):
    layers = [SpikingLayer(7), LIF(), SpikingLayer(11), LIF(), SpikingLayer(2), SpikingLayer()]
    layers.append(Readout())
    with operators():
        layers = [layer @ "layer" if timed else layer for layer in layers]
        a, b, c, d, e, f, g = layers
        model = a >> b >> c >> d >> e >> f >> g if nested else chain(*layers)
    model.initialize(X=plain.spikes(3, 8, 5), Y=np.eye(10, dtype="f")[:3])
    assert [layer.get_dim("nO") for layer in layers] == [7, 7, 11, 11, 2, 128, 10]


def test_stock_layers_and_combinators_mix_in():
    x = plain.spikes(4, 10, 6)
    model = chain(
        with_time(Relu(8, normalize=True)),
        residual(SpikingLayer(8)),
        with_time(Linear(5)),
        reduce_time("max"),
        Softmax(init_W=lambda ops, shape: plain.noise(*shape)),
    ).initialize(X=x, Y=np.eye(3, dtype="f"))
    y, backprop = model.begin_update(x)
    assert y.shape == (4, 3) and backprop(plain.noise(4, 3)).shape == x.shape
    gradients = plain.take_gradients(model)
    assert len(gradients) == 10 and all(gradient.any() for gradient in gradients)


def test_with_time_applies_its_layer_and_its_gradient_at_each_step():
    x, dy = plain.noise(2, 5, 3), plain.noise(2, 5, 4)
    linear = Linear(4)
    y, backprop = with_time(linear).initialize(X=x).begin_update(x)
    weight = linear.get_param("W")
    plain.assert_all_close(
        [y, backprop(dy), linear.get_grad("W")],
        [x @ weight.T, dy @ weight, np.einsum("bto,bti->oi", dy, x)],
    )


def test_dropout_draws_one_mask_per_sample_and_follows_the_seed():
    x = np.ones((40, 6, 1), np.float32)
    layer = plain.with_values(SpikingLayer(50, 1, dropout=0.1), W=2)
    set_dropout_rate(layer, 0.5)
    fix_random_seed(1)
    first, second = (layer.begin_update(x)[0] for _ in range(2))
    fix_random_seed(1)
    np.testing.assert_array_equal(layer.begin_update(x)[0], first)
    assert set(np.unique(first)) == {0, 2} and 0.45 < np.mean(first == 0) < 0.55
    assert (
        (first == first[:, :1]).all() and (first[0] != first[1]).any() and (first != second).any()
    )
    assert (layer.predict(x) == 1).all()


def test_normalisation_uses_valid_steps_in_training_and_running_statistics_after(backend):
    samples = [3 + plain.noise(length, 4) for length in (5, 30, 12)]
    passing = LI(tau_mem=1e-3)
    layer = SpikingLayer(3, 4, neuron=passing, normalize=True)
    plain.with_values(layer, norm_gain=2, norm_shift=0.5, running_mean=0, running_variance=1)
    current = np.concatenate(samples) @ get_value(layer, "W").T
    mean, variance = current.mean(axis=0), current.var(axis=0)
    trained = np.concatenate(layer.begin_update(samples)[0])
    predicted = np.concatenate(layer.predict(samples))
    plain.assert_all_close(
        [trained, predicted],
        [
            2 * (current - mean) / np.sqrt(variance + 1e-5) + 0.5,
            2 * (current - 0.1 * mean) / np.sqrt(0.9 + 0.1 * variance + 1e-5) + 0.5,
        ],
    )


def softmax(x):
    return np.exp(x) / np.exp(x).sum(axis=-1, keepdims=True)


@pytest.mark.parametrize(
    ("reduce", "expected"),
    [
        ("softmax_sum", lambda v: softmax(v).sum(axis=1)),
        ("mean", lambda v: v.mean(axis=1)),
        ("sum", lambda v: v.sum(axis=1)),
        ("max", lambda v: v.max(axis=1)),
        ("last", lambda v: v[:, -1]),
        (None, lambda v: v),
    ],
)
def test_readouts_reduce_leaky_voltages(reduce, expected):
    x, weight, beta = plain.spikes(2, 9, 4), plain.noise(3, 4), np.exp(-1 / 5)
    voltage = np.zeros((2, 9, 3))
    for t in range(9):
        voltage[:, t] = beta * voltage[:, t - 1] + (1 - beta) * (x[:, t] @ weight.T + 0.2)
    dy, results = plain.noise(*expected(voltage).shape), []
    for normalize in (False, True):
        layer = Readout(3, 4, reduce=reduce, tau_mem=5, normalize_outputs=normalize)
        y, backprop = plain.with_values(layer, W=weight, b=0.2).begin_update(x)
        results.append((y, backprop(dy)))
    (logits, dx), (probabilities, same_dx) = results
    plain.assert_all_close(
        [logits, probabilities, same_dx], [expected(voltage), softmax(expected(voltage)), dx]
    )


@pytest.mark.parametrize("normalize", [False, True])
def test_a_held_row_has_the_rates_and_gradients_of_its_repeated_sequence(normalize):
    neuron, rows = snnlayers.AdLIF(learn=["tau_mem", "jump"], refractory=1), plain.noise(6, 4)
    held = SpikingLayer(5, neuron=neuron, n_steps=30, normalize=normalize).initialize(X=rows)
    spelt_out = chain(snnlayers.Repeat(30), held.copy(), snnlayers.reduce_time())
    dy, results = plain.noise(6, 5), []
    for model in (held, spelt_out):
        y, backprop = model.begin_update(rows)
        results.append([y, backprop(dy), *plain.take_gradients(model), model.predict(rows)])
    plain.assert_all_close(*results)
