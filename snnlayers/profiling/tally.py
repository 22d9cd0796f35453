"""The figures of one layer in one phase, in memory that does not grow with its calls."""

import random
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax

_MOST_SAMPLES = 2048


class Sample(NamedTuple):
    """One call. Calls of one `case` had the same mode and batch size."""

    number: int
    inclusive: float
    own: float
    case: tuple[bool, int]


class Pass(NamedTuple):
    """A compiled pass with the shapes of its arguments, to ask XLA about it later."""

    size: int
    jitted: Any
    args: tuple

    @classmethod
    def of(cls, jitted: Any, args: tuple) -> "Pass":
        return cls(size_of(args), jitted, jax.tree.map(_shape_of, args))


@dataclass
class Tally:
    name: str
    kind: str
    phase: str
    is_folded: bool = False
    calls: int = 0
    own: float = 0.0
    inclusive: float = 0.0
    samples: list[Sample] = field(default_factory=list)
    """All calls or, after many, an even random sample."""
    largest_pass: Pass | None = None
    uses_kernels: bool | None = None
    """Known only of a layer in a compiled step."""
    findings: dict[str, Any] = field(default_factory=dict)
    """More of a `Row`'s fields, once the block has ended."""

    def __post_init__(self) -> None:
        self._random = random.Random(0)  # its own, so that profiling changes no one else's draws

    def add(self, inclusive: float, own: float, case: tuple[bool, int]) -> None:
        self.calls += 1
        self.own += own
        self.inclusive += inclusive
        if len(self.samples) < _MOST_SAMPLES:
            self.samples.append(Sample(self.calls, inclusive, own, case))
        elif (place := int(self._random.random() * self.calls)) < _MOST_SAMPLES:
            self.samples[place] = Sample(self.calls, inclusive, own, case)

    def note_pass(self, jitted: Any, args: tuple) -> None:
        if self.largest_pass is None or size_of(args) > self.largest_pass.size:
            self.largest_pass = Pass.of(jitted, args)


def size_of(tree: Any) -> int:
    """The number of values in its arrays."""
    sizes = (getattr(getattr(leaf, "dataXd", leaf), "size", 0) for leaf in jax.tree.leaves(tree))
    return sum(size for size in sizes if isinstance(size, int))


def _shape_of(leaf: Any) -> Any:
    return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) if hasattr(leaf, "shape") else leaf
