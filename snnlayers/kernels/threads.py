"""Spreading a batch over the cores.

Numba's own pool would spin against XLA's. These threads sleep when idle, and since they are
started from inside an XLA call they inherit its flushing of denormal numbers.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import TypeVar

from numba import config

Result = TypeVar("Result")

N_THREADS: int = config.NUMBA_NUM_THREADS
GROUP = 8
"""The samples that go through all stages together, while their data is in cache."""


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(N_THREADS - 1, thread_name_prefix="snnlayers")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def share_batch(batch: int, work: Callable[[list[slice]], Result]) -> list[Result]:
    """Call `work` on each thread with its groups of samples.

    The shares are fixed, so sums over them come out the same to the bit on every run.
    """
    size = min(GROUP, -(-batch // N_THREADS))
    groups = [slice(start, min(start + size, batch)) for start in range(0, batch, size)]
    own, *others = (groups[thread::N_THREADS] for thread in range(min(N_THREADS, len(groups))))
    futures = [_pool().submit(work, share) for share in others]
    try:
        first = work(own)
    finally:
        wait(futures)  # the buffers are XLA's, and must not be written once we have returned
    return [first, *(future.result() for future in futures)]
