"""Naming what is trained."""

from typing import NamedTuple

from thinc.api import Model

from ...bridge.models.structure import program_of
from ...core.quantities import Quantity


class Slot(NamedTuple):
    """A parameter that is being trained."""

    layer: Model
    name: str

    @property
    def key(self) -> tuple[int, str]:
        return self.layer.id, self.name

    @property
    def kind(self) -> Quantity:
        program = program_of(self.layer)
        return _PLAIN if program is None else program.quantities[self.name]


_PLAIN = Quantity(())
