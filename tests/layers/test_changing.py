"""What reproducing a paper needs."""

import numpy as np
import plain
import pytest
from thinc.api import SGD, Adam, Linear, RAdam, chain, slanted_triangular, warmup_linear, zero_init

import snnlayers as snn
from snnlayers import LI, Readout, SpikingLayer, fit, get_value


@pytest.fixture
def task():
    X, labels = snn.data.interval_task(64, n_classes=2, span=4)
    hidden = snn.benchmark(SpikingLayer(8, max_delay=8, normalize=True, dt=1), "hidden")
    return chain(snn.with_time(Linear(6)), hidden, Readout(2)).initialize(X=X), (X, labels)


def values(model):
    return {
        (i, p): n.get_param(p).copy() for i, n in enumerate(model.walk()) for p in n.param_names
    }


@pytest.mark.parametrize("wrap", [lambda model: model, snn.jit])
def test_frozen_parameters_stay_even_with_momentum_and_decay(task, wrap):
    (model, data), optimizer = task, Adam(0.01, L2=0.1)
    options = {"epochs": 1, "optimizer": optimizer, "progress": False}
    fit(model, data, **options)
    hidden = snn.freeze(snn.find_layer(model, "hidden"))
    snn.freeze(model.layers[0], "W")
    stock = model.layers[0].layers[0]
    names, before = hidden.attrs["program"].quantities, values(stock)
    held = {name: get_value(hidden, name) for name in names}
    fit(wrap(model), data, **options)
    assert all((get_value(hidden, name) == held[name]).all() for name in names)
    assert [(value == before[key]).all() for key, value in values(stock).items()] == [True, False]
    fit(snn.unfreeze(model), data, **options)
    assert (get_value(hidden, "W") != held["W"]).all()
    with pytest.raises(ValueError, match=r"'hidden'.*got 'hiden'"):
        snn.find_layer(model, "hiden")


def test_a_delays_rate_is_in_steps(task):
    model, data = task
    hidden = snn.set_dt(model, 0.5).layers[1]
    snn.set_value(hidden, "delay", 4)
    weight = get_value(hidden, "W")
    fit(model, data, epochs=1, optimizer=Adam(1e-3), learn_rates={"delay": 2}, progress=False)
    assert set(get_value(hidden, "delay").ravel()) == {3, 5}  # Adam's first step is its rate
    np.testing.assert_allclose(np.abs(get_value(hidden, "W") - weight), 1e-3, rtol=0.02)


def test_quantised_weights_are_used_and_train_straight_through(backend, tmp_path):
    layer = plain.with_values(snn.DelayedSynapse(1, 3, max_delay=0), W=[[0.9, -0.2, 0.1]])
    snn.save(snn.transform_weights(layer, snn.Quantize(3)), tmp_path)
    layer = snn.load(tmp_path)
    np.testing.assert_allclose(get_value(layer, "W"), [[0.9, -0.3, 0]], rtol=1e-6)
    y, backprop = layer.begin_update(np.float32([[[1, 2, 3]]]))
    backprop(np.ones_like(y))
    assert y.item() == pytest.approx(0.3) and layer.get_grad("W").tolist() == [[1, 2, 3]]
    assert get_value(snn.transform_weights(layer, None), "W")[0, 2] == np.float32(0.1)


@pytest.mark.parametrize(
    "wrap", [lambda model: model, lambda model: snn.jit(chain(model, LI(tau_mem=0.01)))]
)
def test_the_rate_penalty_adds_its_gradient(wrap):
    X = [plain.spikes(length, 5) for length in (20, 7)]
    layer = SpikingLayer(3).initialize(X=X)
    Y, backprop = layer.begin_update(X)
    slope = 2 * 4 * (np.concatenate(Y).mean(axis=0) - 0.3) / (27 * 3)
    backprop([0 * y + slope for y in Y])
    expected = plain.take_gradients(layer)
    wrap(snn.add_rate_penalty(layer, target=0.3, strength=4)).begin_update(X)[1]([0 * y for y in Y])
    plain.assert_all_close(plain.take_gradients(layer), expected)


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (snn.count_loss, np.log1p(np.exp(1.0))),
        (snn.peak_loss, np.log1p(np.exp(0.5))),
        (snn.rate_loss, ((1.5 / 3 - 0.02) ** 2 + (0.5 / 3 - 0.3) ** 2) / 2),
    ],
)
def test_losses_on_sequences(loss, expected):
    y, label = np.float32([[[1, 0], [0.5, 0.5], [0, 0]]]), np.array([1])
    gradient, value = loss(y, label)
    nudge = 1e-2 * plain.noise(*y.shape)
    slope = (loss(y + nudge, label)[1] - loss(y - nudge, label)[1]) / 2
    assert value == pytest.approx(expected) and (gradient * nudge).sum() == pytest.approx(
        slope, rel=0.02
    )


@pytest.mark.parametrize("loss", ["count", "rate", "peak"])
def test_a_sequence_output_learns_classes(loss):
    labels = np.arange(64) % 2
    X = list(plain.spikes(64, 20, 6, rate=0.4) * (np.arange(6) % 2 == labels[:, None, None]))
    model = SpikingLayer(2, neuron=LI() if loss == "peak" else None)
    history = fit(model, (X, labels), loss=loss, epochs=25, optimizer=Adam(0.03), progress=False)
    assert history.accuracy[-1] > 0.95


def test_regression_at_each_step_with_a_users_loss_and_metric():
    X = [plain.noise(length, 2) for length in np.random.randint(5, 15, 32)]
    teacher = Readout(1, reduce=None, normalize_outputs=False).initialize(X=X)
    data = X, teacher.predict(X)

    def absolute(Y, targets):
        errors = [y - target for y, target in zip(Y, targets, strict=True)]
        return [np.sign(error) / len(Y) for error in errors], np.abs(np.concatenate(errors)).mean()

    student = Readout(reduce=None, normalize_outputs=False)
    options = {"optimizer": Adam(0.05), "schedule": "cosine", "progress": False}
    history = fit(student, data, valid=data, loss=absolute, metric="mse", epochs=90, **options)
    assert history.best_epoch == np.argmin(history.valid_metric) and not history.accuracy
    np.testing.assert_allclose(get_value(student, "W"), get_value(teacher, "W"), atol=0.01)


def test_patience_callbacks_and_augmentation(task):
    model, data = task
    scores, seen = iter([0, 1, 0, 3, 0, 2, 0, 1, 0, 9]), []
    options = {"metric": lambda *_: next(scores), "augment": lambda X: seen.append(len(X)) or X}
    history = fit(
        model,
        data,
        valid=data,
        epochs=9,
        patience=2,
        optimizer=Adam(0.0),
        progress=False,
        **options,
    )
    assert (history.valid_metric, history.best_epoch, seen) == ([1, 3, 2, 1], 1, [64] * 4)
    stop = [lambda model, history: len(history.loss) == 2]
    assert len(fit(model, data, callbacks=stop, progress=False).loss) == 2


@pytest.mark.parametrize("kind", [Adam, RAdam, SGD])
@pytest.mark.parametrize(
    "rates",
    [
        lambda peak: peak,
        lambda peak: slanted_triangular(peak, 20),
        lambda p: warmup_linear(p, 5, 20),
    ],
)
def test_a_parameters_own_rate_holds_under_any_optimizer_and_peaks_as_given(kind, rates):
    """`b` must move as under a plain optimizer with its rate, and `W` as under the base one."""

    def moves(peak, **options):
        model = Linear(1, 1, init_W=zero_init).initialize()
        options |= {"loss": lambda Y, _: (np.full_like(Y, -0.5), 0.0), "progress": False}
        fit(model, (np.ones((1, 1)), np.ones(1)), epochs=15, optimizer=kind(rates(peak)), **options)
        return model.get_param("W").item(), model.get_param("b").item()

    expected = moves(1e-3)[0], moves(0.1)[1]
    assert moves(1e-3, learn_rates={"b": 0.1}) == pytest.approx(expected, rel=1e-5)


def test_a_generator_of_ones_own_is_not_run_ahead():
    rate, model = [1.0], Linear(1, 1).initialize()

    def on_demand():
        while True:
            yield rate[0]

    optimizer = snn.LearnRates(SGD(on_demand()), model, {"b": 8.0})
    rate[0] = 0.25
    optimizer.step_schedules()
    model.inc_grad("b", np.float32([-1]))
    model.finish_update(optimizer)
    assert model.get_param("b") == 2
