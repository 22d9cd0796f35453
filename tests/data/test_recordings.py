"""One recording gives the same counts in any unit, type, origin and layout, or a named cause."""

import neo
import numpy as np
import pandas as pd
import pynapple
import pynwb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_heidelberg import write

from snnlayers import encode
from snnlayers.data import bin_events, load_heidelberg

PER_MS = {"s": 1e-3, "ms": 1, "us": 1000, "ns": 10**6}
RNG = np.random.default_rng(0)
QUARTERS = np.r_[0, np.sort(RNG.integers(0, 1600, 300)), 1600]  # of a ms, so many lie on an edge
CHANNELS = RNG.integers(5, size=len(QUARTERS))
COUNTS = np.zeros((401, 5), int)
np.add.at(COUNTS, (QUARTERS // 4, CHANNELS), 1)


def structured(**fields):
    return np.rec.fromarrays(list(fields.values()), names=list(fields)).view(np.ndarray)


def trains(t, x):
    return [t[x == unit] for unit in range(5)]


LAYOUTS = {
    "pair": lambda t, x: ((t, x), {}),
    "pair of columns": lambda t, x: ((t[:, None], x[:, None].astype(float)), {}),
    "unsorted": lambda t, x: ((t[::-1], x[::-1]), {}),
    "dict": lambda t, x: ({"t": t, "x": x}, {}),
    "records": lambda t, x: (structured(x=x.astype("u2"), t=t), {}),
    "tonic's item": lambda t, x: ((structured(t=t, x=x, p=0 * x + 1), 7), {}),
    "table": lambda t, x: (np.stack([x.astype(t.dtype), t, t], 1), {"columns": "xt_"}),
    "rows": lambda t, x: (np.stack([t, x], 1).tolist(), {"columns": "tx"}),
    "frame": lambda t, x: (pd.DataFrame({"Unit": x, "TIME": t}), {}),
    "frame of names": lambda t, x: (pd.DataFrame({"Neuron": np.array([*"abcde"])[x], "t": t}), {}),
    "own names": lambda t, x: ({"a": t, "b": x, "c": x}, {"columns": {"t": "a", "x": "b"}}),
    "list of units": lambda t, x: (trains(t, x), {}),
    "dict of units": lambda t, x: (dict(zip((6, 191, 206, 3, 9), trains(t, x), strict=True)), {}),
    "frame of units": lambda t, x: (pd.DataFrame({"spike_times": trains(t, x)}), {}),
    "file": None,
}


@settings(max_examples=600)
@given(
    unit=st.sampled_from(list(PER_MS)),
    kind=st.sampled_from(["f4", "f8", ">f8", "i8", "u8"]),
    origin=st.sampled_from([0, -200, 5_000, 40_000, 2_400_000]),
    layout=st.sampled_from(list(LAYOUTS)),
    start=st.sampled_from([None, "first", "its time"]),
    names_unit=st.booleans(),
)
def test_any_form_gives_the_same_counts_or_names_the_cause(
    tmp_path_factory, unit, kind, origin, layout, start, names_unit
):
    if kind[0] in "iu" and (unit in ("s", "ms") or (kind == "u8" and origin < 0)):
        kind = "f8"
    # Late float32 times cannot tell the quarters apart, and a list forgets its numbers' type.
    if kind == "f4" and (origin > 40_000 or layout == "rows"):
        kind = "f8"
    times = ((QUARTERS / 4 + origin) * PER_MS[unit]).astype(kind)
    usual = {"pair": "ms", "unso": "ms", "file": "s"}.get(layout[:4], "us")
    # Whole numbers in a unit that is off by a thousand are a recording like any other.
    can_tell = (usual, unit) in (("ms", "s"), ("us", "s"), ("us", "ms"), ("s", "ms"), ("s", "us"))
    options = {"time_unit": unit if names_unit or not (can_tell or unit == usual) else None}
    options["start"] = origin if start == "its time" else start
    try:
        if layout == "file":
            path = tmp_path_factory.getbasetemp() / "one.h5"
            write(path, [times], [CHANNELS], kind=times.dtype.newbyteorder("="))
            counts = load_heidelberg(path, bin_width=1, **options).spikes[0]
        else:
            events, more = LAYOUTS[layout](times, CHANNELS)
            counts = bin_events(events, 5, **options, **more)
    except ValueError as error:
        causes = ["time_unit"] * (options["time_unit"] is None) + ["start"] * (
            not start and origin != 0
        )
        assert any(cause in str(error) for cause in causes), error
    else:
        np.testing.assert_array_equal(counts, COUNTS)


@pytest.mark.parametrize(("kind", "origin", "per_ms"), [("f4", 0, 1), ("f8", 2_400_000, 10)])
def test_a_time_within_rounding_of_an_edge_is_on_it(kind, origin, per_ms):
    ms = origin + np.arange(0, 3000, 3)
    events = (ms / 1000).astype(kind), np.zeros(1000, int)
    counts = bin_events(events, 1, time_unit="s", duration=origin + 3000, bin_width=1 / per_ms)
    np.testing.assert_array_equal(np.flatnonzero(counts), per_ms * ms)


def test_a_clip_is_cut_from_its_start():
    clip = {"t": 40_000_000 + np.arange(0, 200_000, 1000), "x": np.zeros(200, int)}
    with pytest.raises(ValueError, match=r'begin 40,000 ms after time 0\. Give start="first"'):
        bin_events(clip, 1, duration=100, truncate=True)
    with pytest.raises(ValueError, match="or the start in ms"):
        bin_events(clip, 1, duration=100, truncate=True, start=40)
    assert bin_events(clip, 1, duration=99.5, truncate=True, start=40_050).tolist() == [[1]] * 100
    with pytest.raises(ValueError, match="before start=40050"):
        bin_events(clip, 1, start=40_050)


def test_dates_and_durations_carry_their_unit():
    offsets = pd.to_timedelta([0, 1.5, 2], unit="ms")
    for times, start in ((offsets, None), (pd.Timestamp("2024-05-01") + offsets, "first")):
        frame = pd.DataFrame({"time": times, "unit": ["b", "a", "b"]})
        assert bin_events(frame, start=start).tolist() == [[0, 1], [1, 0], [0, 1]]


@pytest.mark.parametrize(
    "dtype",
    [  # those of tonic 1.7's data sets, and of the aedat package
        [("x", "i8"), ("y", "i8"), ("t", "i8"), ("p", "i8")],
        [("x", "i2"), ("y", "i2"), ("p", "?"), ("t", "i8")],
        [("t", "u8"), ("x", "u2"), ("y", "u2"), ("p", "?")],
        [("t", "i4"), ("x", "i2"), ("y", "i2"), ("p", "?")],
        [("p", "i8"), ("t", "i8"), ("x", "i8"), ("y", "i8")],
        [("t", "u8"), ("x", "u2"), ("y", "u2"), ("on", "?")],
        [("timestamp", "i8"), ("x", "i2"), ("y", "i2"), ("polarity", "i1")],
    ],
)
def test_a_cameras_events_keep_their_polarity(dtype):
    events = np.zeros(2, dtype)
    off = -1 if "polarity" in events.dtype.names else 0
    for name in events.dtype.names:
        events[name] = {"x": [300, 1], "y": [200, 2], "t": [0, 2500]}.get(name[0], [1, off])
    expected = [[0, 1, 200, 300], [2, 0, 2, 1]]
    for given_ in (events, events[:, None], ((346, 260), events), ((346, 260), 0, events)):
        assert np.argwhere(bin_events(given_, (346, 260, 2))).tolist() == expected


def test_a_data_set_like_tonics_shd_is_a_batch():
    class Digits:
        sensor_size = (700, 1, 1)

        def __len__(self):
            return 2

        def __getitem__(self, index):
            return np.array([(1000 * index, 699, 1)], [("t", int), ("x", int), ("p", int)]), 4

    assert np.argwhere(bin_events(Digits())).tolist() == [[0, 0, 699], [1, 1, 699]]


def test_units_keep_their_channels_from_recording_to_recording():
    frames = [pd.DataFrame({"time_ms": [0, 1], "unit": pair}) for pair in ([191, 6], [206, 191])]
    assert bin_events(frames).argmax(axis=2).tolist() == [[1, 0], [2, 1]]
    assert bin_events(frames[1], units=[206, 6, 191]).argmax(axis=1).tolist() == [0, 2]


def test_neos_and_pynapples_trains_carry_their_unit():
    each, segment = trains(QUARTERS / 4, CHANNELS), neo.Segment()
    for ms, unit in zip(each, ("s", "ms", "us", "ms", "s"), strict=True):
        segment.spiketrains.append(neo.SpikeTrain(ms * PER_MS[unit], 1e6, unit))
    group = pynapple.TsGroup({9 * i: pynapple.Ts(ms, time_units="ms") for i, ms in enumerate(each)})
    for events in (segment.spiketrains, list(segment.spiketrains), group):
        np.testing.assert_array_equal(bin_events(events), COUNTS)
    np.testing.assert_array_equal(bin_events(segment.spiketrains[1], duration=401), COUNTS[:, 1:2])


@pytest.mark.filterwarnings("ignore:::pynwb", "ignore:::hdmf")
def test_the_units_of_an_nwb_file(material):
    with pynwb.NWBHDF5IO(material / "data/recordings/A8604-211122.nwb") as file:
        table = file.read().units
        each = table["spike_times"][:]
        results = (
            bin_events(table),
            bin_events(table.to_dataframe()),
            bin_events(each, time_unit="s"),
        )
    for counts in results:
        for column, train in zip(counts.T, each, strict=True):
            bins = np.rint(train * 1e6).astype(int) // 1000
            np.testing.assert_array_equal(column, np.bincount(bins, minlength=len(column)))


@pytest.mark.parametrize(
    ("events", "message"),
    [
        ({"t": [0.1, 0.25], "x": [0, 1]}, "such as 0.25, do not say .* time_unit"),
        ((np.linspace(0, 0.9, 50), np.zeros(50)), "span only 0.9 ms; give time_unit"),
        ([np.array([0.5]), np.array([0.1, 0.3])], "time_unit"),
        ({"t": [1], "x": [0], "valid": [0]}, "the field 'valid', which may matter"),
        ({"t": [1], "time": [1], "x": [0]}, "both 't' and 'time'"),
        ({"t": [1, 2], "x": [0, 0], "p": [0, 1]}, "p up to 1"),
        (np.ones((9, 4)), "needs the order of its columns"),
        ([[0.5, 0], [1.5, 1], [2.5, 0]], "may be a table of events, or units' times"),
        ([[0.5, 1.5], [0, 1]], "times and channels, or two units' times"),
        (pd.DataFrame({"time_s": [1, 2], "unit": ["a", None]}), "no unit"),
        ((np.float32([2e7, 2e7 + 2]), [0, 0]), "float32 times .* too coarse"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(events, message):
    with pytest.raises(ValueError, match=message):
        bin_events(events, 2, start="first")


@pytest.mark.parametrize("offset", [0, 100])
def test_a_ramp_of_one_threshold_a_step_gives_one_spike_a_step(offset):
    ramp = offset + np.arange(41) / 10
    assert encode.delta(ramp[None, :, None], 0.1)[0].tolist() == [[0, 0]] + [[1, 0]] * 40
    assert encode.delta(ramp[::-1], 0.1).tolist() == [[0, 0]] + [[0, 1]] * 40
