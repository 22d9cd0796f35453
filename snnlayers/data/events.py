"""Binning arrays of events."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import checks
from .binning import add_sample, check_times, count_bins, empty_counts, whole_numbers

_MS_PER_UNIT = {"s": 1000.0, "ms": 1.0, "us": 0.001}


def bin_events(
    events: Any,
    sensor_size: Any,
    *,
    bin_width: float = 1.0,
    duration: float | None = None,
    time_unit: str | None = None,
    pool: int = 1,
    truncate: bool = False,
) -> NDArray[Any]:
    """Count a recording's events into (time, channels), or a list's into (batch, time, channels).

    Args:
        events: A pair `(times, channels)`, or a structured array or dict with `t`, `x` and perhaps
            `y` and `p`, as tonic gives. With `y`, the result is (time, polarity, height, width).
        sensor_size: The number of channels, or tonic's `(width, height, polarities)`.
        bin_width, duration: In ms, from time 0. By default the duration reaches the last event.
        time_unit: "s", "ms" or "us". By default a pair is in ms, and `t` in µs as in tonic.
        pool: Add up this many neighbouring channels, or squares of pixels with this side.
        truncate: Drop events after `duration`. Without this they are an error.
    """
    bin_width, pool = checks.positive("bin_width", bin_width), checks.count("pool", pool)
    sizes = [checks.count("sensor_size", size) for size in np.ravel(sensor_size).tolist()]
    if len(sizes) > 3 or not sizes:
        raise ValueError(
            f"sensor_size must be a number or (width, height, polarities); got {sizes}"
        )
    limits = dict(zip("xyp", [*sizes, 1, 1], strict=False))
    recordings = [
        _fields(one, time_unit) for one in (events if isinstance(events, list) else [events])
    ]
    has_rows = len(sizes) > 1 and any("y" in fields for fields, _ in recordings)
    shape = {"p": limits["p"], "y": -(-limits["y"] // pool), "x": -(-limits["x"] // pool)}

    last = max((scale * float(f["t"].max(initial=0)) for f, scale in recordings), default=0.0)
    end = last if duration is None else checks.positive("duration", duration)
    counts = empty_counts(
        len(recordings), count_bins(end, bin_width), int(np.prod(list(shape.values())))
    )
    for sample, (fields, scale) in enumerate(recordings):
        channels: Any = 0
        for name, size in shape.items():
            place = whole_numbers(fields.get(name, np.zeros(1, int)), f"events' {name}")
            if place.max(initial=0) >= limits[name]:
                raise ValueError(
                    f"events have {name} up to {place.max()}, beyond sensor_size={sensor_size}"
                )
            channels = channels * size + (place if name == "p" or pool == 1 else place // pool)
        counts = add_sample(counts, sample, fields["t"], scale, channels, bin_width, end, truncate)
    if has_rows:
        counts = counts.reshape(*counts.shape[:2], *shape.values())
    return counts if isinstance(events, list) else counts[0]


def _fields(events: Any, time_unit: str | None) -> tuple[dict[str, NDArray[Any]], float]:
    """The events' columns, and the ms in a unit of their time."""
    is_pair = isinstance(events, tuple) and len(events) == 2
    if is_pair:
        events = dict(zip("tx", events, strict=True))
    names = (
        events.keys()
        if isinstance(events, Mapping)
        else getattr(getattr(events, "dtype", None), "names", None)
    )
    if not {"t", "x"} <= set(names or ()):
        raise ValueError("events must be a tuple (times, channels), or have the fields t and x")
    fields = {name: np.asarray(events[name]) for name in "txyp" if name in names}  # type: ignore[operator]
    if len({column.shape for column in fields.values()}) > 1:
        raise ValueError("the events' times and channels must be equally long")
    unit = time_unit or ("ms" if is_pair else "us")
    check_times(fields["t"], "the events' times")
    return fields, _MS_PER_UNIT[checks.one_of("time_unit", unit, _MS_PER_UNIT)]
