"""The one reading of events' times: their unit, their origin, and the bin that each falls in."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import checks

MS_PER_UNIT = {"s": 1e3, "ms": 1.0, "us": 1e-3, "ns": 1e-6}
SAY_THE_UNIT = 'give time_unit ("s", "ms", "us" or "ns")'

# How far below an edge a time may lie and still be on it, as a share of the time. Half precision
# is coarser than the bins that it is used with, so there a time counts as it stands.
_ROUNDING = {4: 0.75 * 2.0**-23, 8: 4 * 2.0**-52}
_FAR_MS, _FAR_GAPS = 1000, 20
_SHORTEST_MS, _ENOUGH_EVENTS = 2, 10


class Extent(NamedTuple):
    """A recording's first and last time, in its own unit and type, and its number of events."""

    first: Any
    last: Any
    n_events: int


def extent_of(times: NDArray[Any], name: str) -> Extent:
    if times.ndim == 1 and times.dtype.kind in "iuf":
        extent = Extent(times.min(), times.max(), len(times)) if len(times) else Extent(0, 0, 0)
        if np.isfinite(extent.first) and np.isfinite(extent.last):
            return extent
    raise ValueError(f"{name} must be a list of finite times")


def ms_per(unit: Any) -> float:
    return MS_PER_UNIT[checks.one_of("time_unit", "us" if unit == "µs" else unit, MS_PER_UNIT)]


def check_assumed_unit(extents: Sequence[Extent], unit: str, bin_width: float, name: str) -> None:
    """Refuse many events within a moment, which is how times in a larger unit look."""
    spans = [float(e.last) - float(e.first) for e in extents if e.n_events >= _ENOUGH_EVENTS]
    longest = max(spans, default=0) * ms_per(unit)
    if 0 < longest < min(_SHORTEST_MS, 2 * bin_width):
        raise ValueError(
            f"read in {unit}, the events of {name} span only {longest:.2g} ms; {SAY_THE_UNIT}"
        )


@dataclass(frozen=True)
class Clock:
    """The user's choice of bins, all in ms. See `bin_events`."""

    bin_width: float
    duration: float | None = None
    start: float | str | None = None
    truncate: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "bin_width", checks.positive("bin_width", self.bin_width))
        if self.duration is not None:
            checks.positive("duration", self.duration)
        is_time = isinstance(self.start, Real) and math.isfinite(self.start)
        if not is_time and self.start not in (None, "first"):
            raise ValueError(f'start must be a time in ms or "first"; got {self.start!r}')

    def count_bins(self, extents: Sequence[Extent], scales: Sequence[float], name: str) -> int:
        """Check recordings against the bins, and count those. `scales` are their ms per unit."""
        found = [(e, scale) for e, scale in zip(extents, scales, strict=True) if e.n_events]
        self._check_origin(found, name)
        n_bins = 1
        for extent, scale in found:
            ends = np.array([extent.first, extent.last])
            self._check_ends(ends, extent, scale, name)
            last = self._positions(ends, extent, scale)[1]
            # In half precision the last event ends the recording, and else it has a bin of its own.
            n_bins = max(n_bins, math.ceil(last - 1e-6) if _is_half(ends) else int(last) + 1)
        if self.duration is None:
            return n_bins
        return max(1, math.ceil(round(self.duration / self.bin_width, 6)))

    def bins(
        self, times: NDArray[Any], extent: Extent, scale: float, n_bins: int
    ) -> tuple[NDArray[np.intp], Any]:
        """The bins of the events that are kept, and the index of those events.

        An event at the very end belongs to the last bin.
        """
        positions, kept = self._positions(times, extent, scale), slice(None)
        if self.truncate and extent.n_events:
            kept = (positions >= 0) & ~self._are_late(times, extent, scale)  # type: ignore[assignment]
        return np.minimum(positions[kept].astype(np.intp), n_bins - 1), kept

    def _origin(self, extent: Extent, scale: float) -> Any:
        """In the recording's own unit."""
        return extent.first if self.start == "first" else float(self.start or 0) / scale

    def _positions(self, times: NDArray[Any], extent: Extent, scale: float) -> NDArray[np.float64]:
        """In bins since the start, and just past an edge if within rounding of it."""
        origin, per_unit = self._origin(extent, scale), scale / self.bin_width
        if times.dtype.kind != "f" and self.start == "first":  # a date in ns is too long for floats
            times, origin = times.astype(np.int64) - int(origin), 0
        rounding = _ROUNDING.get(times.dtype.itemsize, 0.0) if times.dtype.kind == "f" else 0.0
        if origin == 0 and extent.first >= 0:
            return np.multiply(times, per_unit * (1 + rounding), dtype=np.float64) + 1e-9
        exact, origin = times.astype(np.float64), float(origin)
        slack = rounding * np.abs(exact) + _ROUNDING[8] * abs(origin)
        if self.start == "first":
            slack += rounding * abs(origin)
        return (exact - origin + slack) * per_unit + 1e-9

    def _are_late(self, times: NDArray[Any], extent: Extent, scale: float) -> NDArray[np.bool_]:
        """Compared in the times' own precision: in float16, 0.7 s is 0.7002 s."""
        if self.duration is None:
            return np.zeros(len(times), bool)
        end = float(self._origin(extent, scale)) + self.duration / scale
        if self.start == "first" and times.dtype.kind == "f":
            end += float(np.spacing(extent.first))
        return times > min(end + 1e-15 * abs(end), float(extent.last))

    def _check_ends(self, ends: NDArray[Any], extent: Extent, scale: float, name: str) -> None:
        first, last = (scale * float(end) for end in ends)
        is_single = ends.dtype == np.float32
        if is_single and (gap := scale * float(np.spacing(abs(ends).max()))) > self.bin_width / 2:
            raise ValueError(
                f"the float32 times of {name} are only good to {gap:.2g} ms, too coarse for bins "
                f"of {self.bin_width:g}; read them as float64 or integers, or use wider bins"
            )
        if not self.truncate and self._positions(ends, extent, scale)[0] < 0:
            raise ValueError(
                f"{name} has events from {first:.1f} ms, before start={self.start or 0:g}; give "
                'an earlier start or start="first", or truncate=True to drop them'
            )
        if not self.truncate and self._are_late(ends, extent, scale)[1]:
            since = last - scale * float(self._origin(extent, scale))
            raise ValueError(
                f"{name} has events until {since:.1f} ms, after duration={self.duration:g}; "
                "give a longer duration, or truncate=True to drop them"
            )

    def _check_origin(self, found: Sequence[tuple[Extent, float]], name: str) -> None:
        """`start=0` says that a long silence, or events before 0, are meant."""
        if self.start in ("first", 0):
            return
        silences = [self._odd_silence(*recording) for recording in found]
        if found and 2 * sum(map(bool, silences)) >= len(found):
            silence = next(filter(None, silences))
            raise ValueError(
                f"the events of {name} begin {silence:,.0f} ms after time {self.start or 0:g}. "
                'Give start="first", or the start in ms. With start=0 that silence would take '
                f"{silence / self.bin_width:,.0f} bins"
            )
        if self.start is None and any(extent.first < 0 for extent, _ in found):
            raise ValueError(
                f'the times of {name} must be at least 0, or give start="first" or the start in ms'
            )

    def _odd_silence(self, extent: Extent, scale: float) -> float:
        """The ms before the first event, if the bins seem to be meant for another stretch."""
        silence = scale * float(extent.first) - float(self.start or 0)
        span = scale * (float(extent.last) - float(extent.first))
        if self.duration is not None:
            return silence if silence > self.duration else 0
        usual_gap = span / (extent.n_events - 1) if extent.n_events > 1 else _FAR_MS
        return silence if silence > max(_FAR_MS, span, _FAR_GAPS * usual_gap) else 0


def _is_half(times: NDArray[Any]) -> bool:
    return times.dtype == np.float16
