"""Event files and generated tasks, in NumPy."""

from .augment import drop_channels, shift_channels, shift_time, stretch_time
from .binned import load_binned
from .dataset import SpikeDataset
from .events import bin_events
from .heidelberg import HeidelbergFile, load_heidelberg
from .mixing import blend, cutmix, mixup
from .tasks import interval_task, yin_yang

__all__ = [
    "HeidelbergFile",
    "SpikeDataset",
    "bin_events",
    "blend",
    "cutmix",
    "drop_channels",
    "interval_task",
    "load_binned",
    "load_heidelberg",
    "mixup",
    "shift_channels",
    "shift_time",
    "stretch_time",
    "yin_yang",
]
