"""Weights, steps that are left out, schedules by kind and several metrics, against plain sums."""

from functools import partial

import numpy as np
import plain
import pytest
from sklearn import metrics
from thinc.api import SGD, Adam, CategoricalCrossentropy, Optimizer, chain

import snnlayers as snn
from snnlayers import plot

RNG = np.random.default_rng(0)
X = np.float32(RNG.random((12, 10, 4)) < 0.4)
LABELS, TAGS = np.array([0] * 7 + [1] * 3 + [2] * 2), RNG.integers(3, size=(12, 10))
IS_LEFT_OUT = RNG.random((12, 10)) < 0.4
IS_LEFT_OUT[:3] = True
ONE_STEP = {"epochs": 1, "progress": False}


def readout(**options):
    return chain(snn.SpikingLayer(5, max_delay=2), snn.Readout(3, **options)).initialize(X=X)


def check_step(model, labels, weights, targets, twin=lambda model: model, **options):
    """One step of `fit` against one of Thinc's on a weighted cross-entropy."""
    by_hand = model.copy()
    y, backprop = by_hand.begin_update(X)
    truths, shares = labels[..., None] == np.arange(3), weights[..., None] / weights.sum()
    backprop(np.float32((y - truths) * shares))
    by_hand.finish_update(SGD(0.1))
    history = snn.fit(twin(model), (X, targets), optimizer=SGD(0.1), **ONE_STEP | options)
    assert history.loss[0] == pytest.approx(-(truths * np.log(y) * shares).sum(), rel=1e-4)
    plain.assert_all_close(*([np.array(v) for _, v in sorted(values(m))] for m in (model, by_hand)))
    return history, y


def values(model):
    layers = enumerate(model.layers)
    return [((n, name), one.get_param(name)) for n, one in layers for name in one.param_names]


ROUTES = [lambda model: model, snn.data_parallel, snn.model_parallel]


@pytest.mark.parametrize("twin", ROUTES)
@pytest.mark.parametrize(
    ("given", "weights"),
    [([1, 2, 5], [1, 2, 5]), ({2: 4}, [1, 1, 4]), ("balanced", [1 / 7, 1 / 3, 1 / 2])],
)
def test_class_weights(given, weights, twin):
    weights = np.array(weights)[LABELS]
    history, y = check_step(readout(), LABELS, weights, LABELS, twin, class_weights=given)
    assert history.accuracy[0] == pytest.approx(np.mean(y.argmax(axis=1) == LABELS))


def test_class_weights_by_name():
    names = np.array(["a", "b", "c"])[LABELS]
    check_step(readout(), LABELS, np.where(LABELS == 1, 3.0, 1), names, class_weights={"b": 3})


@pytest.mark.parametrize(
    ("targets", "ignored"),
    [
        (np.ma.array(np.where(IS_LEFT_OUT, 99, TAGS), mask=IS_LEFT_OUT, dtype=np.uint8), None),
        (list(np.ma.array(TAGS, mask=IS_LEFT_OUT)), None),
        (np.ma.array(np.eye(3)[TAGS], mask=np.repeat(IS_LEFT_OUT[..., None], 3, 2)), None),
        (np.where(IS_LEFT_OUT, -100, TAGS), -100),
        (np.where(IS_LEFT_OUT, np.nan, TAGS), np.nan),
        (np.where(IS_LEFT_OUT, "?", np.array(["a", "b", "c"])[TAGS]), "?"),
    ],
)
@pytest.mark.parametrize("twin", ROUTES)
def test_steps_that_are_left_out_do_not_count(targets, ignored, twin):
    model, kept = readout(reduce=None), ~IS_LEFT_OUT
    history, y = check_step(model, TAGS, 1.0 * kept, targets, twin, ignore_label=ignored)
    assert history.accuracy[0] == pytest.approx((y.argmax(axis=2) == TAGS)[kept].mean())
    predicted = model.predict(X).argmax(axis=2)[kept]
    found = snn.confusion_matrix(model, (X, targets), ignore_label=ignored)
    np.testing.assert_array_equal(found, metrics.confusion_matrix(TAGS[kept], predicted))


@pytest.mark.parametrize("twin", ROUTES)
def test_one_label_holds_at_every_step(twin):
    tags = np.repeat(LABELS[:, None], 10, axis=1)
    check_step(readout(reduce=None), tags, np.ones((12, 10)), LABELS, twin, loss="cross_entropy")


def test_one_label_holds_at_the_steps_that_a_sample_has():
    model, samples = readout(reduce=None), [x[: 2 + n // 2] for n, x in enumerate(X)]
    chances = [y[:, label] for y, label in zip(model.predict(samples), LABELS, strict=True)]
    expected = -np.log(np.concatenate(chances)).mean()
    assert snn.evaluate(model, (samples, LABELS), metric="cross_entropy") == pytest.approx(expected)
    history = snn.fit(model, (samples, LABELS), loss="cross_entropy", **ONE_STEP)
    assert history.loss[0] == pytest.approx(expected, rel=1e-5)


def test_van_rossum_is_a_double_sum_in_the_models_own_ms():
    layer = snn.SpikingLayer(3, dt=0.5).initialize(X=X)
    samples = [x[: 4 + n // 2] for n, x in enumerate(X)]
    trains, expected, slopes = [plain.spikes(len(x), 3) for x in samples], 0, []
    for y, train in zip(layer.predict(samples), trains, strict=True):
        steps = np.arange(len(y))
        slopes.append(np.exp(-abs(steps[:, None] - steps) * 0.5 / 3) @ (y - train) / 36)
        expected += ((y - train) * slopes[-1]).sum() / 2
    gradient, loss = snn.van_rossum_loss(layer.predict(samples), trains, tau=3, dt=0.5)
    plain.assert_all_close([*gradient, np.array(loss)], [*slopes, np.array(expected)])
    for model in (layer.copy(), snn.data_parallel(layer)):
        loss = partial(snn.van_rossum_loss, tau=3)
        history = snn.fit(model, (samples, trains), loss=loss, **ONE_STEP)
        assert history.loss[0] == pytest.approx(expected, rel=1e-5)
        assert history.metric_name == "van_rossum"


class OwnOptimizer(Optimizer):
    """A subclass is called as it is, and not compiled."""


@pytest.mark.parametrize("kind", [Optimizer, OwnOptimizer])
def test_each_kind_of_parameter_follows_its_schedule(kind):
    model = readout()
    whole, before = model.copy(), dict(values(model.copy()))
    schedule = {"default": lambda done: 0.0, "W": lambda done: 0.5, "delay": "constant"}
    for one, given in (model, schedule), (whole, None):
        optimizer = kind(0.01, beta1=0.0, beta2=0.0)
        snn.fit(one, (X, LABELS), optimizer=optimizer, schedule=given, **ONE_STEP)
    for (key, found), (_, moved) in zip(values(model), values(whole), strict=True):
        share = {"W": 0.5, "delay": 1, "b": 0}[key[1]]
        assert (moved != before[key]).any()
        np.testing.assert_allclose(found - before[key], share * (moved - before[key]), atol=3e-7)


def test_several_metrics_match_scikit_learn_over_a_whole_epoch():
    def confidence(outputs, targets):
        return outputs.max(axis=1).mean()

    model, asked = readout(), [confidence, "macro_f1", "cross_entropy", "balanced_accuracy"]
    y = model.predict(X)
    expected = {
        "confidence": y.max(axis=1).mean(),
        "macro_f1": metrics.f1_score(LABELS, y.argmax(axis=1), average="macro"),
        "cross_entropy": metrics.log_loss(LABELS, y),
        "balanced_accuracy": metrics.balanced_accuracy_score(LABELS, y.argmax(axis=1)),
    }
    assert snn.evaluate(model, (X, LABELS), metric=asked) == pytest.approx(expected, rel=1e-5)
    options = {"batch_size": 5, "optimizer": SGD(0.0), "epochs": 2, "progress": False}
    history = snn.fit(model, (X, LABELS), valid=(X, LABELS), metric=asked, **options)
    for found in history.metrics, history.valid_metrics:
        assert {name: both[1] for name, both in found.items()} == pytest.approx(expected, rel=1e-5)
    assert history.metric == history.metrics["confidence"]
    assert "valid cross entropy" in history._repr_html_()
    assert "valid confidence" not in history._repr_html_()


def test_a_confusion_matrix_has_its_names_as_text():
    model, names = readout(), np.array(["$x", "<b>", "_c"])
    snn.fit(model, (X, names[LABELS]), **ONE_STEP)
    found = snn.confusion_matrix(model, (X, names[LABELS]))
    expected = metrics.confusion_matrix(LABELS, model.predict(X).argmax(axis=1))
    np.testing.assert_array_equal(found.counts, expected)
    assert found.class_names == names.tolist() and "<b>" not in found._repr_html_()
    ax = plot.confusion(found)
    ax.figure.canvas.draw()
    np.testing.assert_allclose(ax.images[0].get_array(), 100 * expected / [[7], [3], [2]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"class_weights": [1, 2]}, "a number for each of 3 classes"),
        ({"class_weights": [1, -2, 1]}, "each of class_weights"),
        ({"class_weights": {"cat": 2}}, "each class must be one of"),
        ({"class_weights": "even"}, "class_weights must be one of"),
        ({"class_weights": [1, 1, 1], "loss": CategoricalCrossentropy()}, "built-in losses"),
        ({"ignore_label": 0, "loss": CategoricalCrossentropy()}, "leave no targets out"),
        ({"schedule": {"tau": "cosine"}}, "a schedule's name must be one of"),
        ({"metric": [lambda *_: 0, lambda *_: 1]}, "two metrics have one name"),
        ({"loss": "van_rossum"}, "spike trains"),
        ({"augment": lambda X, labels: X}, "must return such a pair"),
    ],
)
def test_mistakes_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        snn.fit(readout(), (X, LABELS), optimizer=Adam(), **ONE_STEP | options)
