"""Data sets of items and loaders of batches train as the same arrays do."""

import threading

import numpy as np
import plain
import pytest
from thinc.api import chain, fix_random_seed

import snnlayers as snn

X, LABELS = snn.data.interval_task(40, n_classes=3, seed=0)
NAMES = np.array(["left", "right", "up"])[LABELS]
QUIET = {"epochs": 2, "batch_size": 8, "progress": False}


class Items:
    def __init__(self, inputs=X, targets=LABELS):
        self.inputs, self.targets = inputs, targets

    def __len__(self):
        return len(self.inputs)

    def __getitem__(self, index):
        return self.inputs[index], self.targets[index]


class Loader:
    """It shuffles as `fit` does, and writes every batch into one buffer."""

    def __init__(self, targets=LABELS):
        self.targets, self.threads, self.passes = targets, set(), 0

    def __iter__(self):
        self.passes += 1
        order = np.random.permutation(40) if self.passes > 1 else np.arange(40)
        buffer = np.empty_like(X[:8])
        for rows in np.split(order, 5):
            self.threads.add(threading.current_thread())
            buffer[:] = X[rows]
            yield buffer, self.targets[rows]


def trained(data, **options):
    fix_random_seed(0)
    model = chain(snn.SpikingLayer(6, max_delay=3, dropout=0.2), snn.Readout(3)).initialize(X=X)
    history = snn.fit(model, data, **QUIET | options)
    return model, [np.array(history.loss), model.predict(X)]


@pytest.mark.parametrize(
    "make",
    [
        Items,
        Loader,
        lambda: Items(targets=NAMES),
        lambda: Loader(NAMES),
        lambda: Items(X[:, :, None]),
        lambda: Items(targets=np.eye(3)[LABELS]),
        lambda: list(zip(X, LABELS.tolist(), strict=True)),
        lambda: Loader().__iter__,
    ],
)
def test_each_form_trains_and_scores_as_the_arrays_do(make):
    model, found = trained(make())
    plain.assert_all_close(found, trained((X, LABELS))[1])
    right = np.mean(model.predict(X).argmax(axis=1) == LABELS)
    assert snn.evaluate(model, make(), batch_size=7) == pytest.approx(right)


def test_later_batches_are_made_beside_the_step_and_a_loader_validates():
    loader, valid = Loader(), Loader(NAMES)
    model = chain(snn.SpikingLayer(6), snn.Readout())
    model.attrs["class_names"] = ["left", "right", "up"]
    history = snn.fit(model, loader, valid=valid, keep_best=False, **QUIET)
    assert len(loader.threads) > 1 and model.layers[-1].get_dim("nO") == 3
    assert history.valid_accuracy[-1] == pytest.approx(snn.evaluate(model, (X, LABELS)))
    assert not [one for one in threading.enumerate() if one.name.startswith("snnlayers batches")]


def test_items_of_unequal_lengths_with_a_label_for_each_step():
    inputs = [x[: 20 + n] for n, x in enumerate(X)]
    tags = [np.arange(len(x)) % 2 for x in inputs]
    model = chain(snn.SpikingLayer(6), snn.Readout(reduce=None))
    snn.fit(model, Items(inputs, tags), **QUIET)
    right = np.concatenate(model.predict(inputs)).argmax(axis=1) == np.concatenate(tags)
    assert snn.evaluate(model, Items(inputs, tags)) == pytest.approx(right.mean())


def test_batches_of_different_lengths_and_a_stream_of_items():
    batches = [(X[n : n + 8, : 30 + n], LABELS[n : n + 8]) for n in range(0, 40, 8)]
    model, _ = trained(batches)
    right = np.mean([model.predict(x).argmax(axis=1) == y for x, y in batches])
    assert snn.evaluate(model, iter(batches)) == pytest.approx(right)
    assert snn.evaluate(model, zip(X, LABELS, strict=True)) == snn.evaluate(model, (X, LABELS))


def test_a_run_on_a_data_set_resumes_exactly(tmp_path):
    def stop(model, history):
        if len(history.loss) == 2 and history.resumed_after is None:
            raise KeyboardInterrupt

    options = {"epochs": 3, "augment": [snn.data.cutmix, lambda X: snn.data.shift_time(X, 2)]}
    with pytest.raises(KeyboardInterrupt):
        trained(Items(), checkpoint=tmp_path / "run", callbacks=[stop], **options)
    resumed = trained(Items(), checkpoint=tmp_path / "run", **options)[1]
    np.testing.assert_equal(resumed, trained(Items(), **options)[1])


def used_up():
    batches = iter([(X, LABELS)])
    return lambda: batches


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: iter(Loader()), "only once"),
        (used_up, "gave no batch"),
        (lambda: Items([], []), "at least one sample"),
        (lambda: lambda: [(X, LABELS, LABELS)], "must give pairs.*tuple of 3"),
        (lambda: lambda: [{"x": X}], "must give pairs.*dict"),
        (lambda: lambda: [(X.swapaxes(0, 1), LABELS)], "batch_first=True"),
        (lambda: Items([np.zeros(5, [("t", int), ("x", int)])] * 40), "gives events"),
        (lambda: [(x, np.zeros(len(x), int)) for x in X], "may be a sequence"),
        (lambda: Items(targets=np.append(LABELS[:-1], 7)), "from 0 to 2"),
    ],
)
def test_bad_data_is_refused_with_its_cause(make, message):
    with pytest.raises(ValueError, match=message):
        trained(make())


def test_a_loaders_own_error_comes_through():
    class Failing(Loader):
        def __iter__(self):
            for number, batch in enumerate(super().__iter__()):
                if self.passes > 1 and number == 3:
                    raise OSError("the disk is gone")
                yield batch

    with pytest.raises(OSError, match="the disk is gone"):
        trained(Failing())
