"""Spreading a batch over the cores.

Numba's own pool would spin against XLA's. These threads sleep when idle, and since they are
started from inside an XLA call they inherit its flushing of denormal numbers.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any, TypeVar

from numba import config

from .memory import round_up

Result = TypeVar("Result")

N_THREADS: int = config.NUMBA_NUM_THREADS
GROUP = 8
"""The fewest samples that go through all stages together, while their data is in cache."""
_GROUP_FLOATS = 200_000  # smaller samples go in larger groups, or Python would take the time
_SHARED_FLOATS = 2**20  # a smaller matrix is best left in one core's cache


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(N_THREADS - 1, thread_name_prefix="snnlayers")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def share_batch(
    batch: int, sample_floats: int, work: Callable[[list[slice]], Result], alone: bool = False
) -> list[Result]:
    """Call `work` on each thread with its groups of samples.

    The shares are fixed, so sums over them come out the same to the bit on every run. With
    `alone`, this thread takes them all.
    """
    n_threads = 1 if alone else N_THREADS
    size = GROUP * max(1, _GROUP_FLOATS // (GROUP * sample_floats))
    n_rounds = -(-batch // (size * n_threads))
    size = -(-batch // (n_rounds * n_threads))  # so that all threads have the same to do
    size = size if size < GROUP else round_up(size, GROUP)
    groups = [slice(start, min(start + size, batch)) for start in range(0, batch, size)]
    return _on_threads(
        work, [groups[thread::n_threads] for thread in range(min(n_threads, len(groups)))]
    )


def share_rows(n_rows: int, row_floats: int, work: Callable[[slice], None]) -> None:
    """Call `work` on each thread with some of a matrix's rows, if it is large enough to gain."""
    size = round_up(-(-n_rows // N_THREADS), 16) if n_rows * row_floats > _SHARED_FLOATS else n_rows
    _on_threads(work, [slice(start, start + size) for start in range(0, n_rows, max(1, size))])


def _on_threads(work: Callable[[Any], Result], shares: list[Any]) -> list[Result]:
    own, *others = shares
    futures = [_pool().submit(work, share) for share in others]
    try:
        first = work(own)
    finally:
        wait(futures)  # the buffers are XLA's, and must not be written once we have returned
    return [first, *(future.result() for future in futures)]
