"""Binning arrays of events."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import checks
from .binning import add_sample, empty_counts, whole_numbers
from .clock import SAY_THE_UNIT, Clock, check_assumed_unit, extent_of, ms_per
from .fields import Events, is_batch, read_events


def bin_events(
    events: Any,
    sensor_size: Any = None,
    *,
    bin_width: float = 1.0,
    duration: float | None = None,
    start: float | str | None = None,
    time_unit: str | None = None,
    columns: Any = None,
    units: Sequence[Any] | None = None,
    pool: int = 1,
    truncate: bool = False,
) -> NDArray[Any]:
    """Count a recording's events into (time, channels), or a list's into (batch, time, channels).

    Args:
        events: A tuple `(times, channels)`; a structured array, dict or data frame with `t`, `x`
            and perhaps `y` and `p`, or with a time and a unit; a table; or one array of times for
            each unit, as NWB, pynapple and Neo hold them. With `y`, the result is
            (time, polarity, height, width).
        sensor_size: The number of channels, or tonic's `(width, height, polarities)`. Events of
            units need none, and neither does one of tonic's data sets.
        bin_width, duration: In ms. By default the duration reaches the last event's bin.
        start: Where the first bin begins: a time in ms, or "first" for each recording's first
            event. If it is left out it is 0, and a recording that begins far from 0 is refused.
        time_unit: "s", "ms", "us" or "ns", unless the events state it. By default a tuple is in ms,
            and whole numbers in `t` are in µs as in tonic.
        columns: A table's order, such as "xytp"; or the fields to use, such as
            `{"t": "seconds", "unit": "cell"}`.
        units: The units' labels, in the order of the channels. By default that is the order of
            their arrays, or else of the sorted labels.
        pool: Add up this many neighbouring channels, or squares of pixels with this side.
        truncate: Drop events before `start` or after `duration`. Without this they are an error.
    """
    clock, pool = Clock(bin_width, duration, start, truncate), checks.count("pool", pool)
    several = is_batch(events)
    parts = (events[index] for index in range(len(events))) if several else [events]
    recordings = [read_events(part, columns) for part in parts]
    if sensor_size is None:
        sensor_size = getattr(events, "sensor_size", None)
    sizes = _sizes(_number_units(recordings, units, sensor_size))
    limits = dict(zip("xyp", [*sizes, 1, 1], strict=False))
    shape = {"p": limits["p"], "y": -(-limits["y"] // pool), "x": -(-limits["x"] // pool)}
    _read_polarities(recordings, limits["p"])

    extents = [extent_of(one.fields["t"], "the events' times") for one in recordings]
    time_units = [_unit_of(one, time_unit) for one in recordings]
    if time_unit is None and recordings and recordings[0].unit is None:
        check_assumed_unit(extents, time_units[0], clock.bin_width, "the recording")
    scales = list(map(ms_per, time_units))
    n_bins = clock.count_bins(extents, scales, "a recording" if several else "the recording")
    counts = empty_counts(len(recordings), n_bins, math.prod(shape.values()))
    for sample, one in enumerate(recordings):
        channels: Any = 0
        for name in (name for name in shape if name in one.fields):
            place = whole_numbers(one.fields[name], f"events' {name}")
            if place.max(initial=0) >= limits[name]:
                raise ValueError(
                    f"events have {name} up to {place.max()}, beyond sensor_size={sensor_size}"
                )
            stride = {"p": shape["y"] * shape["x"], "y": shape["x"], "x": 1}[name]
            place = place if name == "p" or pool == 1 else place // pool
            channels = channels + (place * stride if stride > 1 else place)
        bins, kept = clock.bins(one.fields["t"], extents[sample], scales[sample], n_bins)
        counts = add_sample(counts, sample, bins, channels[kept])
    if len(sizes) > 1 and any("y" in one.fields for one in recordings):
        counts = counts.reshape(*counts.shape[:2], *shape.values())
    return counts if several else counts[0]


def _unit_of(events: Events, time_unit: str | None) -> str:
    if events.unit and time_unit and ms_per(events.unit) != ms_per(time_unit):
        raise ValueError(f"these events state the unit of their times, so leave out {time_unit=}")
    unit = time_unit or events.unit or events.usual_unit
    if unit is None:
        times = events.fields["t"]
        example = f", such as {times[len(times) // 2]}," if len(times) else ""
        raise ValueError(f"the events' times{example} do not say what they are in; {SAY_THE_UNIT}")
    return unit


def _sizes(sensor_size: Any) -> list[int]:
    sizes = [] if sensor_size is None else np.ravel(sensor_size).tolist()
    if not 0 < len(sizes) <= 3:
        raise ValueError(
            f"sensor_size must be a number or (width, height, polarities); got {sensor_size}"
        )
    return [checks.count("sensor_size", size) for size in sizes]


def _number_units(recordings: list[Events], units: Sequence[Any] | None, sensor_size: Any) -> Any:
    """Turn units' labels into `x`, alike in all the recordings. Returns the sensor's size."""
    for one in recordings:
        if "unit" in one.fields and sensor_size is not None and units is None:
            if one.fields["unit"].dtype.kind in "iuf":  # they are the channels' numbers
                one.fields["x"] = one.fields.pop("unit")
        elif units is not None and one.labels is None and "unit" not in one.fields:
            one.fields["unit"] = one.fields.pop("x")
    of_rows = [one for one in recordings if "unit" in one.fields]
    for one in of_rows:
        labels = one.fields.pop("unit")
        if any(label is None or label != label for label in set(labels.tolist())):
            raise ValueError("some events have no unit; remove them")
        found, one.fields["x"] = np.unique(labels, return_inverse=True)
        one.labels = found.tolist()
    labelled = [one for one in recordings if one.labels is not None]
    if not labelled:
        return sensor_size
    if units is None:
        units = list(dict.fromkeys(label for one in labelled for label in one.labels or ()))
        units = sorted(units) if of_rows else units
    places = {label: place for place, label in enumerate(units)}
    for one in labelled:
        if missing := [label for label in one.labels or () if label not in places]:
            raise ValueError(f"events have the unit {missing[0]!r}, which is not in units")
        one.fields["x"] = np.array([places[label] for label in one.labels or ()], int)[
            one.fields["x"]
        ]
    return len(units) if sensor_size is None else sensor_size


def _read_polarities(recordings: list[Events], n_polarities: int) -> None:
    """-1 is 0. A sensor with one polarity may call it anything, as tonic's SHD calls it 1."""
    marked = [one.fields for one in recordings if len(one.fields.get("p", ()))]
    lowest = min((fields["p"].min() for fields in marked), default=0)
    if n_polarities == 1 and all(fields["p"].max() == lowest for fields in marked):
        for one in recordings:
            one.fields.pop("p", None)
    elif lowest == -1:
        for fields in marked:
            if not (np.abs(fields["p"]) == 1).all():
                raise ValueError("events' p must be 0 and 1, or -1 and 1")
            fields["p"] = fields["p"] > 0
