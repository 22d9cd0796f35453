"""Event files and generated tasks, in NumPy."""

from .heidelberg import SpikeDataset, load_heidelberg
from .tasks import interval_task

__all__ = ["SpikeDataset", "interval_task", "load_heidelberg"]
