"""The width of the delays' gradient over a run."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from thinc.api import Model

from .. import checks
from ..bridge.models.structure import program_of
from ..core.signals.slopes import slope_taps
from ..layers.changing.delay_width import checked_width, layers_with_delays


class Narrowing:
    """From the first epoch's width to the last one's, by equal factors."""

    def __init__(self, model: Model, delay_width: Any, n_epochs: int) -> None:
        self._layers = [] if delay_width is None else layers_with_delays(model)
        if delay_width is None:
            return
        if not self._layers:
            raise ValueError(f"{model.name} has no learned delays, so leave out delay_width")
        if np.shape(delay_width) not in ((), (2,)):
            raise ValueError(
                f"delay_width must be a number or (first, last), in ms; got {delay_width!r}"
            )
        ends = np.broadcast_to(delay_width, 2).tolist()
        first, last = (checked_width(self._layers, end) for end in ends)
        if first == last:
            self._widths = np.full(n_epochs, first)
        else:
            checks.positive("each end of delay_width", min(first, last))
            self._widths = np.geomspace(first, last, n_epochs)

    @contextmanager
    def in_epoch(self, epoch: int) -> Iterator[None]:
        """All epochs have taps of one length, and so share a compiled step."""
        try:
            for layer in self._layers:
                in_steps = self._widths / program_of(layer).dt
                layer.attrs["narrowed_taps"] = slope_taps(in_steps[epoch], in_steps.max())
            yield
        finally:
            for layer in self._layers:
                layer.attrs.pop("narrowed_taps", None)
