"""Compiling a step, and keeping it: in memory, and for later processes in JAX's own cache.

JAX leaves out of that the steps that call back into Python, as the kernels do.
"""

import os
import shutil
import threading
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import jax
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from ...timing import log
from ...timing.stamps import has_timers
from .program import Plan, many_steps, one_step

_MOST_BYTES = 2**28
_ONE_AT_A_TIME = threading.Lock()


def compiled_step(plan: Plan, is_many: bool, *arguments: Any) -> Callable:
    leaves, structure = jax.tree.flatten(arguments)
    holder = _holder(plan, structure, tuple([(leaf.shape, leaf.dtype) for leaf in leaves]))
    if not holder:
        log.end_steps()
        step = partial(many_steps, plan) if is_many else lambda *given: one_step(plan, *given)[:2]
        lowered = jax.jit(step).lower(*arguments)
        # A timer holds an address in this process.
        holder.append(lowered.compile() if has_timers(plan.program) else _compile_or_load(lowered))
    return holder[0]


@lru_cache(maxsize=32)
def _holder(*signature: Any) -> list[Callable]:
    """Room for one step. JAX frees its code when it is dropped."""
    return []


def _compile_or_load(lowered: jax.stages.Lowered) -> jax.stages.Compiled:
    """If the user has set that cache up, or turned it off, it is left as it is."""
    config: Any = jax.config
    with _ONE_AT_A_TIME:
        is_free = config.jax_enable_compilation_cache and config.jax_compilation_cache_dir is None
        folder = _own_folder() if is_free and jax.process_count() == 1 else None
        if folder is None:
            return lowered.compile()
        ours = {
            "jax_compilation_cache_dir": str(folder),
            "jax_compilation_cache_max_size": _MOST_BYTES,
            "jax_persistent_cache_min_compile_time_secs": 0.0,
            "jax_raise_persistent_cache_errors": True,
        }
        before = {name: getattr(config, name) for name in ours}
        try:
            _configure(ours)
            return lowered.compile()
        except Exception:  # a damaged file can raise anything; a fault in the step raises again
            shutil.rmtree(folder, ignore_errors=True)
        finally:
            _configure(before)
        return lowered.compile()


def _configure(values: dict[str, Any]) -> None:
    for name, value in values.items():
        jax.config.update(name, value)
    reset_cache()


def _own_folder() -> Path | None:
    """Its files are run as code, so nobody else may be able to write to it."""
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "snnlayers-steps")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        is_private = folder.stat().st_uid == os.getuid() and not folder.stat().st_mode & 0o022
    except (OSError, RuntimeError, AttributeError):  # no home, no leave to write, or no owners
        return None
    return folder if is_private and os.access(folder, os.W_OK) else None
