"""Events in the containers that people hold them in, as columns `t`, `x`, `y` and `p`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .clock import SAY_THE_UNIT

_NAMES = {
    "t": ("t", "ts", "time", "times", "timestamp", "timestamps", "spike_time", "spike_times"),
    "x": ("x", "channel", "channels", "address", "addr"),
    "unit": ("unit", "units", "unit_id", "neuron", "neurons", "neuron_id", "cluster", "cluster_id"),
    "y": ("y",),
    "p": ("p", "on", "pol", "polarity"),
}
_FIELDS = {name: field for field, names in _NAMES.items() for name in names}
_IN_MICROSECONDS = ("t", "ts", "timestamp", "timestamps")  # as event cameras' libraries have them
_WITH_UNIT = re.compile(r"(.+?)[ _]*[(\[_ ](s|ms|us|ns)[)\]]?")


@dataclass
class Events:
    """One recording."""

    fields: dict[str, NDArray[Any]]
    """`t`, and `x` or "unit": a channel's number, or any label. Perhaps `y` and `p` too."""
    unit: str | None = None
    """That of `t`, if the container states it."""
    usual_unit: str | None = None
    """The one that is the custom for this container."""
    labels: list[Any] | None = None
    """All the units, silent ones too, if each came with its own array. `x` is the place here."""


def is_batch(events: Any) -> bool:
    """Whether it holds several recordings, as a list or one of tonic's data sets does."""
    if isinstance(events, list):
        return not (events and all(map(_is_train, events)))
    return hasattr(events, "sensor_size") and hasattr(events, "__getitem__")


def read_events(events: Any, columns: Any) -> Events:
    if isinstance(events, tuple):
        # Tonic puts a label, or the sensor's size, beside the events.
        records = [part for part in events if _names_of_records(part)]
        if len(records) == 1:
            return read_events(records[0], columns)
        if len(events) == 2 and not hasattr(events[1], "rescale"):
            times, unit = _times_of(events[0])
            return _checked(Events({"t": times, "x": _column(events[1])}, unit, "ms"))
    if "spike_times" in getattr(events, "colnames", ()):  # NWB's table of units
        return _from_trains(list(events["spike_times"][:]), list(events.id[:]), "s")
    if _is_train(events) and _times_of(events)[1]:  # one unit, whose times say what they are in
        return _from_trains([events], [0])
    names = _names_of_records(events) or list(getattr(events, "columns", ()))
    if isinstance(events, Mapping):
        names = list(events)
        if columns is None and not any(_field_of(name)[0] == "t" for name in names):
            return _from_trains([events[name] for name in names], names)
    if names:
        return _from_named(events, names, columns)
    if getattr(events, "ndim", 0) == 2 or (columns is not None and isinstance(events, list)):
        table = np.asarray(events)
        return _from_named(table.T, list(range(table.shape[1])), _check_order(table, columns))
    if _holds_trains(events):
        trains = list(events[:])
        _check_are_units(trains)
        return _from_trains(trains, list(range(len(trains))))
    raise ValueError(
        "events must be a tuple (times, channels), have the fields t and x, or hold an array of "
        f"times for each unit; got {type(events).__name__}"
    )


def _from_named(table: Any, names: list[Any], columns: Any) -> Events:
    chosen = _choose(names, columns)
    if "t" in chosen and getattr(table[chosen["t"]], "dtype", None) == "O":  # a row for each unit
        trains = list(table[chosen["t"]])
        if all(map(_is_train, trains)):
            labels = table[chosen["unit"]] if "unit" in chosen else getattr(table, "index", None)
            is_nwb = chosen["t"] == "spike_times" and getattr(labels, "name", None) == "id"
            places = range(len(trains)) if labels is None else labels
            return _from_trains(trains, list(places), "s" if is_nwb else None)
    if "t" not in chosen or len(chosen.keys() & {"x", "unit"}) != 1:
        raise ValueError(
            f"events must have the fields t and x, or a time and a unit; got {names}. "
            'Say which is which, as in columns={"t": "seconds", "x": "electrode"}'
        )
    if columns is None and (others := [name for name in names if name not in chosen.values()]):
        raise ValueError(
            f"events have the field {others[0]!r}, which may matter. Name those to use, as in "
            f"columns={chosen}"
        )
    times, unit = _times_of(table[chosen["t"]])
    fields = {field: _column(table[name]) for field, name in chosen.items() if field != "t"}
    name = "t" if isinstance(chosen["t"], int) else str(chosen["t"]).strip().lower()
    is_usual = name in _IN_MICROSECONDS and (times.dtype.kind != "f" or not (times % 1 > 0).any())
    unit = unit or _field_of(chosen["t"])[1]
    return _checked(Events({"t": times} | fields, unit, "us" if is_usual else None))


def _choose(names: list[Any], columns: Any) -> dict[str, Any]:
    """For each field, the name of its column."""
    if isinstance(columns, Mapping):
        pairs = [(_field_of(field)[0], name) for field, name in columns.items()]
    else:
        pairs = [(_field_of(name)[0], name) for name in (names if columns is None else columns)]
    chosen: dict[str, Any] = {}
    for field, name in pairs:
        if columns is not None and (field is None or name not in names):
            raise ValueError(
                f"columns must give t, x or unit, and perhaps y and p, among {names}; "
                f"got {columns!r}"
            )
        if field in chosen:
            raise ValueError(
                f"both {chosen[field]!r} and {name!r} could be the events' {field}; say which in "
                "columns"
            )
        if field is not None:
            chosen[field] = name
    return chosen


def _field_of(name: Any) -> tuple[str | None, str | None]:
    """The field that a column's name means, and any unit in it, as in "t_us" or "Time (s)"."""
    plain = str(name).strip().lower()
    if (match := _WITH_UNIT.fullmatch(plain)) and _FIELDS.get(match[1].replace(" ", "_")) == "t":
        return "t", match[2]
    return _FIELDS.get(plain.replace(" ", "_")), None


def _check_order(table: NDArray[Any], columns: Any) -> Any:
    if isinstance(columns, Mapping):
        return columns
    if columns is None or len(columns) != table.shape[1]:
        raise ValueError(
            f"a table of shape {table.shape} needs the order of its columns, as in "
            'columns="xytp", with _ for one to leave out'
        )
    order = {name: place for place, name in enumerate(columns) if name != "_"}
    if len(order) + list(columns).count("_") != len(columns):
        raise ValueError(f"columns must name each field once; got {columns!r}")
    return order


def _from_trains(trains: Sequence[Any], labels: list[Any], unit: str | None = None) -> Events:
    if not all(map(_is_train, trains)):
        raise ValueError(
            f"events must have the fields t and x, or an array of times for each unit; got {labels}"
        )
    read = [_times_of(train) for train in trains]
    units = {own or unit for _, own in read}
    if len(units) > 1:
        raise ValueError(f"only some of the units say what their times are in; {SAY_THE_UNIT}")
    times = [times for times, _ in read if len(times)] or [np.zeros(0)]
    places = np.repeat(np.arange(len(read)), [len(times) for times, _ in read])
    return Events({"t": np.concatenate(times), "x": places}, next(iter(units), "s"), None, labels)


def _times_of(column: Any) -> tuple[NDArray[Any], str | None]:
    """Times, with their unit if they carry one."""
    if hasattr(column, "rescale"):  # Neo's, in any unit
        return _column(column.rescale("s").magnitude), "s"
    if hasattr(column, "time_support"):  # pynapple's
        return np.asarray(column.t), "s"
    times = _column(column)
    if times.dtype.kind in "mM":
        if np.isnat(times).any():
            raise ValueError("the events' times must be finite; they hold NaT")
        return times.astype(f"{times.dtype.kind}8[ns]").view(np.int64), "ns"
    return times.astype(times.dtype.newbyteorder("="), copy=False), None


def _column(values: Any) -> NDArray[Any]:
    if np.ma.is_masked(values):
        raise ValueError("events have masked entries, which would be counted; remove them")
    array = np.asarray(values)
    return array.reshape(-1) if array.ndim == 2 and 1 in array.shape else array


def _checked(events: Events) -> Events:
    if len({column.shape for column in events.fields.values()}) > 1:
        raise ValueError("the events' times and channels must be equally long")
    return events


def _names_of_records(events: Any) -> list[str]:
    return list(getattr(getattr(events, "dtype", None), "names", None) or ())


def _is_train(part: Any) -> bool:
    """Whether it is one unit's times."""
    if hasattr(part, "time_support"):
        return hasattr(part, "t") and not hasattr(part, "values")
    if isinstance(part, tuple | Mapping) or _names_of_records(part):
        return False
    if isinstance(part, list):
        return all(np.isscalar(time) for time in part)
    shape: tuple[int, ...] = getattr(part, "shape", ())
    is_column = len(shape) == 1 or (len(shape) == 2 and shape[1] == 1)
    return is_column and np.asarray(part).dtype.kind in "iufm"


def _holds_trains(events: Any) -> bool:
    can_be_listed = hasattr(events, "__len__") and hasattr(events, "__getitem__")
    return can_be_listed and not isinstance(events, str) and all(map(_is_train, events[:]))


def _check_are_units(trains: list[Any]) -> None:
    if len(trains) > 2 and {len(train) for train in trains} in ({2}, {3}, {4}):
        raise ValueError(
            f"{len(trains)} rows of {len(trains[0])} numbers may be a table of events, or units' "
            'times. Give the order of the table, as in columns="tx", or a dict of the units'
        )
    if len(trains) == 2 and len(trains[0]) == len(trains[1]) > 0:
        times, unit = _times_of(trains[1])
        if unit is None and not (times % 1).any():
            raise ValueError(
                "two arrays of one length may be times and channels, or two units' times. Give a "
                "tuple (times, channels), or a dict {0: times, 1: times}"
            )
