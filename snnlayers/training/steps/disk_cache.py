"""Compiling a step."""

from collections.abc import Callable
from typing import Any

import jax


def compile_step(step: Callable, *arguments: Any) -> Callable:
    return jax.jit(step).lower(*arguments).compile()
