"""The figures of one layer in one phase, in memory that does not grow with its calls."""

import random
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import jax

_MOST_SAMPLES = 2048


class Cost(NamedTuple):
    """What XLA says of a compiled pass."""

    flops: float | None
    memory_bytes: int
    note: str


@dataclass
class Tally:
    name: str
    kind: str
    phase: str
    calls: int = 0
    own: float = 0.0
    inclusive: float = 0.0
    samples: list[float] = field(default_factory=list)
    """Inclusive times: all of them or, after many calls, an even random sample."""

    def __post_init__(self) -> None:
        self._random = random.Random(0)  # its own, so that profiling changes no one else's draws
        self._largest: tuple[int, Any] = (-1, None)

    def add(self, inclusive: float, own: float) -> None:
        self.calls, self.own, self.inclusive = (
            self.calls + 1,
            self.own + own,
            self.inclusive + inclusive,
        )
        if len(self.samples) < _MOST_SAMPLES:
            self.samples.append(inclusive)
        elif (place := self._random.randrange(self.calls)) < _MOST_SAMPLES:
            self.samples[place] = inclusive

    def note_pass(self, jitted: Any, args: tuple) -> None:
        """Remember the shapes of the largest compiled pass, to ask XLA about it later."""
        size = sum(getattr(leaf, "size", 0) for leaf in jax.tree.leaves(args))
        if size > self._largest[0]:
            self._largest = (
                size,
                (jitted, jax.tree.map(_shape_of, args)),
            )

    @cached_property
    def cost(self) -> Cost | None:
        if self._largest[1] is None:
            return None
        jitted, args = self._largest[1]
        compiled = jitted.lower(*args).compile()
        plan, text = compiled.memory_analysis(), compiled.as_text()
        size = plan.argument_size_in_bytes + plan.temp_size_in_bytes + plan.output_size_in_bytes
        if "buffer_python" in text:
            return Cost(None, size, "a kernel hides its FLOPs and scratch memory from XLA")
        flops = (compiled.cost_analysis() or {}).get("flops", 0.0)
        return Cost(flops, size, "XLA counts one step of a loop" if " while(" in text else "")


def _shape_of(leaf: Any) -> Any:
    return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) if hasattr(leaf, "shape") else leaf
