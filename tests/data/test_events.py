import numpy as np
import plain
import pytest

from snnlayers import data
from snnlayers.data.tasks import yin_yang_class


def test_awkward_events_are_all_counted():
    times = np.float16([0.7, 0.0105, 0.011, 0]), np.float16([])
    pairs = [(times[0], [3, 1, 1, 0]), (times[1], [])]
    counts = data.bin_events(pairs, 4, bin_width=10, duration=700, time_unit="s")
    assert counts.shape == (2, 70, 4) and counts.dtype == np.uint8
    assert np.argwhere(counts).tolist() == [[0, 0, 0], [0, 1, 1], [0, 69, 3]] and counts.max() == 2
    assert data.bin_events((np.zeros(300), np.arange(300) % 2), 3, pool=2).tolist() == [[300, 0]]


@pytest.mark.parametrize(
    ("events", "options", "message"),
    [
        (([1, 30], [0, 0]), {"duration": 20}, "events until 30.0 ms"),
        (([1], [4]), {}, "x up to 4"),
        (([-1], [0]), {}, "at least 0, or give start="),
        (([np.nan], [0]), {}, "finite"),
        (([1], [0.5]), {}, "whole numbers"),
        (([1, 2], [0]), {}, "equally long"),
        (([1.7e15], [0]), {}, "Give start="),
        (([1.7e15], [0]), {"start": 0}, "would take"),
        (np.zeros(3), {}, "fields t and x"),
    ],
)
def test_bad_events_are_refused(events, options, message):
    with pytest.raises(ValueError, match=message):
        data.bin_events(events, 4, **options)


def test_tonics_arrays_match_numpys_histogram():
    events = np.zeros(500, [("x", "u1"), ("y", "u1"), ("t", "i8"), ("p", "?")])
    for name, size in {"x": 6, "y": 4, "t": 9000, "p": 2}.items():
        events[name] = np.random.randint(size, size=500)
    edges = np.arange(6) * 1000 + [0, 0, 0, 0, 0, 0.5], [0, 1, 2], [0, 2, 4], [0, 2, 4, 6]
    expected, _ = np.histogramdd([events[name].astype(float) for name in "tpyx"], edges)
    counts = data.bin_events(events, (6, 4, 2), duration=5, pool=2, truncate=True)
    np.testing.assert_array_equal(counts, expected)


def test_augmentation_moves_each_sample_whole_and_leaves_its_input():
    X = np.zeros((200, 9, 7), np.uint8)
    X[:, [0, 4], [0, 3]] = 1
    for change, axis, start in ((data.shift_time, 1, 4), (data.shift_channels, 2, 3)):
        moved = change(X, 2)
        assert set(np.nonzero(moved)[axis]) == set(range(start + 3)) and moved.dtype == X.dtype
    dropped = data.drop_channels(list(np.ones((50, 3, 40))), 0.25)
    assert np.mean(dropped) == pytest.approx(0.75, abs=0.03) and not np.ptp(dropped, axis=1).any()
    lengths = data.stretch_time(np.arange(100)[:, None] + np.zeros((99, 1, 1)) < 40, 0.3).sum(
        axis=1
    )
    assert 40 / 1.35 <= lengths.min() < 35 and 45 < lengths.max() <= 40 * 1.35 + 1
    assert X.sum() == 400


def test_yin_yang_is_balanced_and_labelled_as_published(material):
    published = np.load(material / "data/yin_yang.npz")
    np.testing.assert_array_equal(
        yin_yang_class(*published["train_samples"].T[:2]), published["train_labels"]
    )
    X, labels = data.yin_yang(3000)
    assert np.bincount(labels).min() > 900 and np.hypot(*(X[:, :2] - 0.5).T).max() <= 0.5
    plain.assert_all_close([yin_yang_class(*X.T[:2])], [labels])
