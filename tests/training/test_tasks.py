"""`fit` and `evaluate` agree on what is to be learned, however the targets are spelt."""

from functools import cache

import numpy as np
import pandas as pd
import plain
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from thinc.api import (
    SGD,
    Adam,
    CategoricalCrossentropy,
    Dropout,
    Linear,
    NumpyOps,
    Ragged,
    Relu,
    Sigmoid,
    Softmax,
    chain,
    fix_random_seed,
    softmax_activation,
)

import snnlayers as snn
from snnlayers import Readout, SpikingLayer, evaluate, fit, reduce_time

LABELS = np.arange(24) % 3
NAMES = np.array(["ant", "bee", "cow"])
QUIET = {"progress": False, "epochs": 2}


def spikes_for(labels, n_steps=12):
    """Each class has two channels of its own."""
    rates = 0.1 + 0.5 * (np.arange(6) // 2 == labels[:, None, None])
    return (np.random.default_rng(0).random((len(labels), n_steps, 6)) < rates).astype(np.uint8)


X = spikes_for(LABELS)
INPUTS = {
    "bytes": X,
    "floats": X.astype(float),
    "list": list(X),
    "tuple": tuple(X),
    "Ragged": Ragged(X.reshape(-1, 6).astype("f"), np.full(24, 12, "i")),
    "Padded": NumpyOps().list2padded(list(X.astype("f"))),
}
ENDS = {
    "Readout()": lambda: Readout(),
    "Readout(3)": lambda: Readout(3),
    "timed": lambda: snn.benchmark(Readout(), "end"),
    "then dropout": lambda: chain(Readout(), Dropout(0.0)),
    "logits": lambda: Readout(normalize_outputs=False),
    "3 logits": lambda: Readout(3, normalize_outputs=False),
    "Softmax": lambda: chain(reduce_time(), Softmax()),
    "Linear": lambda: chain(reduce_time(), Linear()),
    "softmax_activation": lambda: chain(reduce_time(), Linear(3), softmax_activation()),
    "spikes": lambda: SpikingLayer(3),
    "first spike": lambda: snn.FirstSpikeReadout(),
}
ONE_HOT = np.eye(3)[LABELS]
SAME = {
    **{kind: LABELS.astype(kind) for kind in ("u1", "i2", ">i8", "f2", "f4", "f8", "O")},
    "list": LABELS.tolist(),
    "tuple": tuple(LABELS),
    "column": LABELS[:, None],
    "column of floats": LABELS[:, None].astype("f"),
    "nested list": LABELS[:, None].tolist(),
    "series": pd.Series(LABELS, index=np.arange(24)[::-1]),
    "frame": pd.DataFrame({"label": LABELS}),
    "names": NAMES[LABELS],
    "list of names": NAMES[LABELS].tolist(),
    "bytes": NAMES[LABELS].astype("S"),
    "column of names": NAMES[LABELS][:, None],
    "categories": pd.Series(NAMES[LABELS], dtype="category"),
    "one-hot": ONE_HOT,
    "one-hot bools": ONE_HOT.astype(bool),
    "dummies": pd.get_dummies(NAMES[LABELS]),
}
REFUSED = {
    "from -1": (LABELS - 1, "got -1|may be classes or values"),
    "NaN": (np.where(np.arange(24) == 5, np.nan, LABELS), "got nan|NaN"),
    "None": ([None, *NAMES[LABELS[1:]]], "got None for sample 0"),
    "NaN among names": ([*NAMES[LABELS[1:]], np.nan], "got nan for sample 23"),
    "masked": (np.ma.masked_equal(LABELS, 2), "masked"),
    "scaled one-hot": (0.9 * ONE_HOT, "add up to 1"),
    "signed one-hot": (2 * ONE_HOT - 1, "add up to 1"),
    "one too few": (LABELS[1:], "24 samples and 23 labels"),
}


def train(end, inputs, targets):
    fix_random_seed(0)
    model, data = chain(SpikingLayer(8), ENDS[end]()), (INPUTS[inputs], targets)
    with snn.log_timings(enabled=False):
        history = fit(model, data, optimizer=Adam(0.02), **QUIET)
        return history.loss, evaluate(model, data), model.predict(X)


@cache
def clean(end):
    return train(end, "bytes", LABELS)


def winners(end, outputs):
    scores = outputs.sum(axis=1) if end == "spikes" else outputs
    return (-scores if end == "first spike" else scores).argmax(axis=1)


@settings(max_examples=150)
@given(
    end=st.sampled_from(list(ENDS)),
    inputs=st.sampled_from(list(INPUTS)),
    spelling=st.sampled_from([*SAME, *REFUSED, "from 1", "by tens"]),
)
def test_any_spelling_of_a_task_gives_the_clean_result_or_names_the_cause(end, inputs, spelling):
    is_unsized = end in ("logits", "Linear")
    if spelling in REFUSED:
        with pytest.raises((ValueError, FloatingPointError), match=REFUSED[spelling][1]):
            train(end, inputs, REFUSED[spelling][0])
    elif spelling not in SAME:
        labels = LABELS + 1 if spelling == "from 1" else LABELS * 10
        if ENDS[end]().has_dim("nO") or end == "softmax_activation":
            with pytest.raises(ValueError, match="from 0 to 2, as the model has 3 outputs"):
                train(end, inputs, labels)
        elif is_unsized and spelling == "by tens":
            with pytest.raises(ValueError, match="may be classes or values"):
                train(end, inputs, labels)
        else:
            _, score, outputs = train(end, inputs, labels)
            assert outputs.shape[1] == labels.max() + 1
            assert score == np.mean(winners(end, outputs) == labels)
    elif is_unsized and spelling in (
        *("f2", "f4", "f8", "column", "column of floats", "nested list", "frame"),
    ):
        with pytest.raises(ValueError, match="may be classes or values"):
            train(end, inputs, SAME[spelling])
    else:
        loss, score, outputs = train(end, inputs, SAME[spelling])
        np.testing.assert_allclose(loss, clean(end)[0], rtol=1e-4)
        np.testing.assert_allclose(outputs, clean(end)[2], atol=1e-3)
        assert score == np.mean(winners(end, outputs) == LABELS)


@pytest.mark.parametrize("spelling", ["column", "f4", "names"])
def test_labels_as_a_column_as_floats_or_as_names_train_like_integers(spelling):
    loss, score, outputs = train("Readout()", "bytes", SAME[spelling])
    assert (loss, score) == clean("Readout()")[:2] and outputs.shape == (24, 3)


def test_a_model_keeps_its_class_names(tmp_path):
    model, names = chain(SpikingLayer(8), Readout()), NAMES[LABELS]
    fit(model, (X, names), epochs=15, optimizer=Adam(0.02), progress=False)
    snn.save(model, tmp_path)
    model = snn.load(tmp_path)
    assert model.attrs["class_names"] == ["ant", "bee", "cow"]
    assert evaluate(model, (X[LABELS == 2], names[LABELS == 2])) == 1
    with pytest.raises(ValueError, match="has the class 'dog', which is not among"):
        evaluate(model, (X[:1], ["dog"]))
    with pytest.raises(ValueError, match="knows its classes only by number"):
        evaluate(Readout(3).initialize(X=X), (X, names))


def test_thincs_loss_brings_its_names():
    model, loss = Readout(), CategoricalCrossentropy(names=["cow", "ant", "bee"])
    fit(model, (X, NAMES[LABELS]), loss=loss, epochs=40, optimizer=Adam(0.05), progress=False)
    assert (model.predict(X).argmax(axis=1) == (LABELS + 1) % 3).all()


def test_a_class_that_only_the_validation_data_has_gets_an_output():
    model = Readout()
    fit(model, (X, LABELS % 2), valid=(X, LABELS), **QUIET)
    assert model.get_dim("nO") == 3


def test_bad_validation_labels_are_refused_before_training():
    model = Readout(3).initialize(X=X)
    before = model.to_bytes()
    with pytest.raises(ValueError, match="count from 1, so subtract 1"):
        fit(model, (X, LABELS), valid=(X, LABELS + 1), **QUIET)
    assert model.to_bytes() == before


def test_a_readout_without_a_softmax_learns_real_targets():
    model, targets = Readout(1, normalize_outputs=False), X.mean(axis=1) @ np.arange(6.0)
    history = fit(model, (X, targets), epochs=300, optimizer=Adam(0.3), progress=False)
    error = np.mean((model.predict(X)[:, 0] - targets) ** 2)
    assert error < 0.1 * targets.var() and evaluate(model, (X, targets)) == pytest.approx(error)
    assert (history.loss_name, history.metric_name, history.accuracy) == ("mse", "mse", [])


@pytest.mark.parametrize(
    "make",
    [
        lambda: Readout(1),
        lambda: Readout(1, normalize_outputs=False, reduce="softmax_sum"),
        lambda: chain(reduce_time(), Softmax(1)),
    ],
)
def test_a_softmax_over_one_output_is_refused(make):
    with pytest.raises(ValueError, match="a softmax over one output is always 1"):
        fit(make(), (X, plain.noise(24)), **QUIET)


def test_an_untrained_regressor_is_scored_by_its_error():
    model, targets = Readout(1, normalize_outputs=False, reduce="mean"), plain.noise(24, 1)
    error = np.mean((model.initialize(X=X).predict(X) - targets) ** 2)
    assert evaluate(model, (X, targets)) == pytest.approx(error)
    with pytest.raises(ValueError, match="accuracy needs an output for each of at least two"):
        evaluate(model, (X, targets), metric="accuracy")


def test_a_named_loss_settles_a_doubt():
    rows, ages = plain.noise(24, 2), 20 + 7 * LABELS
    regressor, classifier, marked = Linear(), Linear(), Linear()
    fit(regressor, (rows, ages), loss="mse", **QUIET)
    fit(classifier, (rows, ages), loss="cross_entropy", **QUIET)
    history = fit(marked, (rows, 0.9 * ONE_HOT), loss="mse", **QUIET)
    assert (regressor.get_dim("nO"), classifier.get_dim("nO")) == (1, 35)
    assert (history.loss_name, history.metric_name) == ("mse", "accuracy")


@pytest.mark.parametrize("spell", [lambda y: y, lambda y: y[:, None] * 1.0, lambda y: y > 0])
def test_one_sigmoid_is_scored_against_a_half(spell):
    rows = plain.noise(40, 2)
    model, labels = Sigmoid(1), (rows[:, 0] > 0).astype(int)
    assert evaluate(model.initialize(X=rows), (rows, spell(labels))) == np.mean(labels == 0)
    history = fit(model, (rows, spell(labels)), epochs=60, optimizer=Adam(0.1), progress=False)
    assert history.loss[0] == pytest.approx(np.log(2)) and history.accuracy[-1] > 0.9


@pytest.mark.parametrize(
    ("make", "loss"),
    [
        (lambda: chain(Linear(3), softmax_activation()), "cross_entropy"),
        (lambda: Softmax(3), "mse"),
        (lambda: Sigmoid(3), "bernoulli"),
    ],
)
def test_the_step_follows_the_gradient_of_the_loss_that_is_reported(make, loss):
    rows = plain.noise(24, 2)
    model, data = make().initialize(X=rows), (rows, LABELS)
    layer = next(node for node in model.walk() if node.param_names)
    start = np.float32([0.5, -0.3, 0.1])

    def step_from(bias, rate):
        layer.set_param("b", bias.copy())
        optimizer = SGD(rate, grad_clip=0.0)
        return fit(model, data, loss=loss, epochs=1, optimizer=optimizer, progress=False).loss[0]

    nudges = 0.01 * np.eye(3, dtype="f")
    slopes = [(step_from(start + n, 0.0) - step_from(start - n, 0.0)) / 0.02 for n in nudges]
    step_from(start, 1.0)
    np.testing.assert_allclose(start - layer.get_param("b"), slopes, atol=1e-4)


def test_evaluate_scores_voltages_as_they_were_trained():
    model = SpikingLayer(3, neuron=snn.LI())
    fit(model, (X, LABELS), loss="peak", **QUIET)
    labels = model.predict(X).max(axis=1).argmax(axis=1)
    assert (labels != model.predict(X).sum(axis=1).argmax(axis=1)).any()
    assert evaluate(model, (X, labels)) == 1


def test_targets_of_other_lengths_than_their_inputs_are_refused():
    inputs, targets = ([plain.noise(n, 2) for n in order] for order in ((5, 60, 10), (5, 10, 60)))
    model = Readout(2, reduce=None, normalize_outputs=False).initialize(X=inputs)
    for run in (fit, evaluate):
        with pytest.raises(ValueError, match="sample 1 has 60 steps, and its targets have 10"):
            run(model, (inputs, targets))


@pytest.mark.parametrize("form", ["unequal", "names", "array"])
def test_a_tag_for_each_step_trains(form):
    lengths = [9] * 16 if form == "array" else np.random.randint(4, 12, 16)
    tags = [np.random.randint(3, size=n) for n in lengths]
    inputs = [np.eye(3, dtype="f")[row] for row in tags]
    data = {
        "unequal": (inputs, tags),
        "names": (inputs, [NAMES[row].tolist() for row in tags]),
        "array": (np.array(inputs), np.array(tags)) if form == "array" else None,
    }[form]
    model = Readout(reduce=None, tau_mem=0.1)
    fit(model, data, epochs=40, optimizer=Adam(0.1), progress=False)
    assert model.get_dim("nO") == 3 and evaluate(model, data) == 1


@pytest.mark.parametrize("n_steps", [1, 4, 60])
def test_the_default_readout_can_be_sure_at_any_length(n_steps):
    labels = np.arange(10)
    inputs, model = np.eye(10, dtype="f")[:, None].repeat(n_steps, axis=1), Readout(10)
    fit(model, (inputs, labels), epochs=200, optimizer=Adam(0.2), progress=False)
    assert model.predict(inputs)[labels, labels].min() > 0.99


def test_a_stock_first_layer_takes_bytes():
    pixels = (255 * ONE_HOT).astype(np.uint8)
    model = chain(Relu(8), Softmax())
    fit(model, (pixels, LABELS), epochs=20, progress=False)
    assert evaluate(model, (pixels, LABELS)) == 1


def test_a_callback_may_answer_with_numpys_true():
    stop = [lambda model, history: np.float32(history.loss[-1]) < 100]
    assert len(fit(Readout(), (X, LABELS), callbacks=stop, progress=False).loss) == 1


def test_frames_can_be_targets():
    frames, teacher = plain.noise(8, 2, 1, 4, 5), snn.Conv2d(2, 1, kernel_size=1).initialize()
    student = snn.Conv2d(2, kernel_size=1)
    data = frames, teacher.predict(frames)
    fit(student, data, epochs=150, optimizer=Adam(0.1), schedule="cosine", progress=False)
    np.testing.assert_allclose(student.get_param("W"), teacher.get_param("W"), atol=0.01)
