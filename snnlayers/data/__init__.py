"""Event files and generated tasks, in NumPy."""

from .augment import drop_channels, shift_channels, shift_time, stretch_time
from .events import bin_events
from .heidelberg import HeidelbergFile, SpikeDataset, load_heidelberg
from .tasks import interval_task, yin_yang

__all__ = [
    "HeidelbergFile",
    "SpikeDataset",
    "bin_events",
    "drop_channels",
    "interval_task",
    "load_heidelberg",
    "shift_channels",
    "shift_time",
    "stretch_time",
    "yin_yang",
]
