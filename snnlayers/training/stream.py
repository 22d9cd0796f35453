"""Running a model chunk by chunk."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from thinc.api import Model

from ..bridge.first_calls import for_first_call, kind_of_call
from ..bridge.keeping import Keeper
from ..bridge.sequences import Batch
from ..bridge.structure import check_layer
from ..bridge.time_axis import check_streamable
from ..bridge.values import get_dt
from ..core.types import State

_States = dict[tuple[int, int], tuple[int, State]]
"""A batch size and a state for each layer's `id` and the number of its call."""


class Stream:
    """Carries a model's state from chunk to chunk, spikes under way included.

    >>> stream = Stream(model)
    >>> for chunk in chunks:  # each (batch, time, features)
    ...     Y = stream(chunk)

    The chunks' outputs are those of one whole run, except that a readout reduces each chunk. The
    model holds no state, so it can serve several streams and ordinary calls at once.
    """

    def __init__(self, model: Model) -> None:
        get_dt(check_layer("model", model))
        check_streamable(model)
        self.model = model
        self._states: _States = {}
        self._checked: set[tuple] = set()

    def __call__(self, chunk: Any) -> Any:
        return self._advance(chunk, is_train=False)[0]

    def begin_update(self, chunk: Any) -> tuple[Any, Callable]:
        """Like the model's own. Backprop is truncated: it stops at the start of the chunk."""
        return self._advance(chunk, is_train=True)

    def reset(self) -> None:
        """Go back to rest. The next chunk may have another batch size."""
        self._states = {}

    def _advance(self, chunk: Any, is_train: bool) -> tuple[Any, Callable]:
        model, resumer = self.model, _Resumer(self._states)
        if (case := kind_of_call(chunk, is_train)) not in self._checked:
            model = for_first_call(model, is_train)
        with resumer.in_force():
            result = model(chunk, is_train)
        self._checked.add(case)
        # Only now, so that a chunk that was refused leaves the stream where it was.
        self._states = {
            key: (len(visit.batch.data), visit.state)
            for key, visit in zip(resumer.keys, resumer.visits, strict=True)
        }
        return result


class _Resumer(Keeper):
    is_stream = True

    def __init__(self, states: _States) -> None:
        super().__init__("state")
        self.states, self.calls = states, Counter[int]()
        self.keys: list[tuple[int, int]] = []

    def recall(self, layer: Model, batch: Batch) -> State | None:
        self.calls[layer.id] += 1
        self.keys.append((layer.id, self.calls[layer.id]))
        size, state = self.states.get(self.keys[-1], (len(batch.data), None))
        if size != len(batch.data):
            raise ValueError(
                f"this stream began with a batch of {size}, and got one of {len(batch.data)}; "
                "call reset() to start again"
            )
        return state
