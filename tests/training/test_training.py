import numpy as np
import plain
import pytest
from thinc.api import (
    SGD,
    Adam,
    CategoricalCrossentropy,
    Linear,
    Model,
    Relu,
    Softmax,
    chain,
    fix_random_seed,
)

from snnlayers import LIF, DelayedSynapse, Readout, SpikingLayer, evaluate, fit, get_value, jit
from snnlayers.data import interval_task


def blobs(n=120):
    labels = np.sort(np.arange(n) % 3)
    return plain.noise(n, 3) + 3 * np.eye(3, dtype="f")[labels], labels


def test_delays_solve_a_task_that_counts_cannot():
    X, labels = interval_task(1280, n_classes=4)
    model, counter = chain(SpikingLayer(32, max_delay=20), Readout()), Softmax()
    counts = X.sum(axis=1).astype("f")
    fit(model, (X[:1024], labels[:1024]), epochs=5, progress=False)
    fit(counter, (counts[:1024], labels[:1024]), epochs=20, progress=False)
    assert evaluate(model, (X[1024:], labels[1024:])) > 0.95
    assert evaluate(counter, (counts[1024:], labels[1024:])) < 0.35


@pytest.mark.parametrize("loss", [None, CategoricalCrossentropy()])
@pytest.mark.parametrize("one_hot", [False, True])
def test_the_history_holds_the_true_cross_entropy(loss, one_hot):
    X, labels = blobs()
    model, data = (
        chain(Relu(8), Softmax()),
        (X, np.eye(3, dtype="f")[labels] if one_hot else labels),
    )
    options = {"valid": data, "batch_size": 120, "loss": loss, "keep_best": False}
    history = fit(model, data, epochs=20, progress=False, **options)
    guesses = model.predict(X)
    assert history.loss[0] == pytest.approx(np.log(3))
    assert history.valid_loss[-1] == pytest.approx(-np.log(guesses[range(120), labels]).mean())
    assert history.valid_accuracy[-1] == np.mean(guesses.argmax(axis=1) == labels) > 0.8


def test_the_best_epoch_is_kept():
    X, labels = blobs()
    model, misleading = Softmax(), (X, (labels + 1) % 3)
    history = fit(model, (X, labels), valid=misleading, epochs=6, progress=False)
    kept = evaluate(model, misleading, metric="cross_entropy")
    assert history.best_epoch < 5
    assert history.valid_accuracy[history.best_epoch] == max(history.valid_accuracy)
    assert kept == pytest.approx(history.valid_loss[history.best_epoch])


def test_both_kinds_of_schedule_advance_at_every_batch():
    model, optimizer = Linear(1, 1), SGD([1.0, 2.0, 4.0, 8.0], grad_clip=0.0)
    fit(
        model,
        (np.zeros((4, 1)), np.zeros(4)),
        epochs=2,
        batch_size=2,
        optimizer=optimizer,
        schedule=lambda done: 1 - done,
        loss=lambda Y, _: (np.full_like(Y, -0.5), 0.0),
        progress=False,
    )
    assert model.get_param("b") == 1 * 1 + 2 * 0.75 + 4 * 0.5 + 8 * 0.25


def test_layers_that_have_weights_keep_them():
    X, labels = blobs()
    trained = Relu(5, 3).initialize()
    weight, model = trained.get_param("W").copy(), chain(trained, Softmax())
    fit(model, (X, labels), epochs=1, batch_size=2, optimizer=SGD(0.0), progress=False)
    np.testing.assert_array_equal(trained.get_param("W"), weight)
    assert model.get_dim("nO") == 3


def test_regression_and_logits():
    X, labels = blobs()
    line, classifier = Linear(), Linear()
    for model, targets in ((line, X @ [1.0, -2.0, 0.5]), (classifier, labels)):
        fit(model, (X, targets), epochs=150, optimizer=Adam(0.05), progress=False)
    np.testing.assert_allclose(line.get_param("W"), [[1, -2, 0.5]], atol=0.01)
    assert evaluate(classifier, (X, labels)) > 0.9


def test_the_same_seed_gives_the_same_bits(backend):
    X, labels = interval_task(48)
    results = []
    for _ in range(2):
        fix_random_seed(3)
        model = chain(SpikingLayer(8, max_delay=4, dropout=0.2, normalize=True), Readout())
        fit(model, (X, labels), epochs=2, batch_size=24, progress=False)
        results.append(model.to_bytes())
    assert results[0] == results[1]


def test_nan_stops_training_before_it_reaches_the_weights():
    X, labels = interval_task(16)
    model = chain(SpikingLayer(8), Readout(8)).initialize(X=X)
    weight, X = get_value(model.layers[0], "W"), X.astype("f")
    X[3, 5, 0] = np.nan
    with pytest.raises(FloatingPointError, match="the loss is nan in epoch 1"):
        fit(model, (X, labels), progress=False)
    np.testing.assert_array_equal(get_value(model.layers[0], "W"), weight)
    assert np.isnan(evaluate(model, (X, labels)))


def test_mistakes_are_refused():
    X, labels = blobs()
    with pytest.raises(ValueError, match="120 samples and 119 labels"):
        fit(Softmax(), (X, labels[1:]))
    with pytest.raises(ValueError, match=r"labels must be whole numbers from 0 to 2.*got -1"):
        fit(Softmax(3), (X, labels - 1), progress=False)
    with pytest.raises(ValueError, match=r"dt=0\.5 in DelayedSynapse and dt=1 in LIF"):
        fit(chain(DelayedSynapse(3, max_delay=2, dt=0.5), LIF()), (X, labels))


@pytest.mark.parametrize("wrap", [lambda model: model, jit])
@pytest.mark.parametrize("start", ["synapse", "shared synapse", "in-place shift"])
def test_fit_takes_the_step_of_the_plain_loop_on_float_input(wrap, start):
    def shift(layer, X, is_train):
        X += layer.get_param("b")
        return X, lambda dY: layer.inc_grad("b", dY.sum(axis=(0, 1))) or dY

    def build():
        fix_random_seed(0)
        synapse = DelayedSynapse(4, 4, max_delay=3)
        first = {
            "synapse": [],
            "shared synapse": [synapse],
            "in-place shift": [Model("shift", shift, params={"b": np.zeros(4, "f")})],
        }
        return chain(*first[start], synapse, Readout(3, 4)).initialize()

    X, truths = plain.noise(6, 9, 4), np.eye(3, dtype="f")[np.arange(6) % 3]
    fitted, looped = build(), build()
    fit(wrap(fitted), (X.copy(), truths), epochs=1, optimizer=SGD(0.1), progress=False)
    guesses, backprop = looped.begin_update(X)
    backprop((guesses - truths) / len(X))
    looped.finish_update(SGD(0.1))
    for ours, theirs in zip(fitted.walk(), looped.walk(), strict=True):
        for name in ours.param_names:
            np.testing.assert_allclose(ours.get_param(name), theirs.get_param(name), atol=1e-5)
