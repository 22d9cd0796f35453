"""Augmentations that see the labels."""

from functools import partial

import numpy as np
import plain
import pytest
from thinc.api import SGD, chain

import snnlayers as snn
from snnlayers.data import blend, cutmix, mixup, shift_time, stretch_time

LABELS = np.arange(12) % 3


def marked(lengths):
    """Each sample fires on the channel of its class alone."""
    return [
        plain.spikes(n, 1, rate=0.6) * np.eye(3)[label]
        for n, label in zip(lengths, LABELS, strict=True)
    ]


def test_mixup_mixes_inputs_and_labels_by_one_share():
    for X in np.eye(3)[LABELS], np.repeat(np.eye(3, dtype=np.uint8)[LABELS, None], 5, axis=1):
        mixed, rows = mixup(X, LABELS, alpha=2)
        np.testing.assert_allclose(mixed.reshape(12, -1, 3)[:, -1], rows, atol=1e-6)
        assert mixed.shape == X.shape and ((rows > 0.05) & (rows < 0.95)).any()


@pytest.mark.parametrize("lengths", [[30] * 12, range(18, 30)])
def test_cutmix_weighs_labels_by_the_events_that_they_bring(lengths):
    X = marked(lengths)
    before = [x.copy() for x in X]
    mixed, rows = cutmix(X, LABELS)
    np.testing.assert_allclose([x.sum(axis=0) / x.sum() for x in mixed], rows, atol=1e-6)
    np.testing.assert_equal(X, before)
    assert (rows.max(axis=1) < 1).any()


@pytest.mark.parametrize("mix", [cutmix, mixup])
def test_labels_for_each_step_stay_with_their_steps(mix):
    tags = [np.ma.array(np.random.randint(3, size=n), mask=np.arange(n) == 2) for n in range(9, 21)]
    mixed, rows = mix([np.eye(3)[own.data] for own in tags], tags)
    for x, y in zip(mixed, rows, strict=True):
        assert y.mask[2].all() and np.ma.count_masked(y) == 3 and np.ma.allclose(x, y, atol=1e-6)


@pytest.mark.parametrize(
    "retime", [partial(shift_time, max_steps=4), partial(stretch_time, most=0.5)]
)
def test_moving_time_moves_the_labels_and_masks_new_steps(retime):
    tags = np.tile(np.arange(1, 21), (12, 1))
    X, moved = retime(tags[..., None], targets=tags)
    np.testing.assert_array_equal(X[..., 0], moved.filled(0))
    assert moved.mask.any() and (moved != tags).any()


def test_blending_takes_half_of_two_aligned_samples_of_a_class():
    X = np.zeros((3, 30, 2000), np.uint8)
    X[0, 5, :1000] = X[1, 20, 1000:] = X[2, 9] = 1
    blended, labels = blend(X, [4, 4, 7])
    assert labels == [4, 4, 7] and blended.dtype == np.uint8
    assert blended.any(axis=2).nonzero()[1].tolist() == [5, 20, 9]
    np.testing.assert_allclose(blended[:2].reshape(2, 30, 2, 1000).sum(axis=(1, 3)), 500, rtol=0.1)
    np.testing.assert_array_equal(blended[2], X[2])


def test_fit_gives_plain_labels_and_takes_rows_that_lack_the_last_classes():
    X, seen = np.float32(marked([9] * 12)), []

    def smoothed(X, labels):
        seen.append(labels)
        return X, np.full((len(X), 2), 0.5)

    model = chain(snn.SpikingLayer(4), snn.Readout(3)).initialize(X=X)
    options = {"epochs": 1, "optimizer": SGD(0.0), "progress": False}
    history = snn.fit(model, (X, np.float64(LABELS)[:, None]), augment=smoothed, **options)
    assert seen[0].dtype.kind == "i" and sorted(seen[0]) == sorted(LABELS)
    assert history.loss[0] == pytest.approx(-np.log(model.predict(X)[:, :2]).mean(), rel=1e-5)


@pytest.mark.parametrize("reduce", ["auto", None])
def test_fit_learns_through_a_list_of_them(reduce):
    X = marked(range(18, 30))
    y = LABELS if reduce else [np.full(len(x), n) for x, n in zip(X, LABELS, strict=True)]
    first = blend if reduce else lambda X, tags: shift_time(X, 2, tags)
    model = chain(snn.SpikingLayer(16), snn.Readout(reduce=reduce))
    snn.fit(model, (X, y), augment=[first, cutmix, mixup], epochs=60, batch_size=6, progress=False)
    assert snn.evaluate(model, (X, y)) > 0.85
