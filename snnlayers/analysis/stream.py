"""Running a model chunk by chunk."""

from collections.abc import Callable
from typing import Any

from thinc.api import Model

from ..bridge.batches.sequences import Batch
from ..bridge.models.structure import check_layer
from ..bridge.models.time_axis import check_streamable
from ..bridge.models.wrappers import without
from ..bridge.routes.jit import CompiledForward, Compiler
from ..bridge.routes.side_channel import SideChannel
from ..bridge.thinc_internals import forward_of
from ..bridge.values import get_dt
from ..programs.base import Result
from ..programs.layer import States

_States = dict[tuple[int, int], tuple[int, Any]]
"""A batch size and a state for each layer's `id` and the number of its call."""


class Stream:
    """Carries a model's state from chunk to chunk, spikes under way included.

    >>> stream = Stream(model)
    >>> for chunk in chunks:  # each (batch, time, features)
    ...     Y = stream(chunk)

    The chunks' outputs are those of one whole run, except that a readout reduces each chunk. A
    chunk is one compiled call, as under `jit`. The model holds no state, so it can serve several
    streams and ordinary calls at once.
    """

    def __init__(self, model: Model) -> None:
        get_dt(check_layer("model", model))
        check_streamable(model)
        self.model = model
        self._states: _States = {}
        self._compiler = Compiler()

    def __call__(self, chunk: Any) -> Any:
        return self._advance(chunk, is_train=False)[0]

    def begin_update(self, chunk: Any) -> tuple[Any, Callable]:
        """Like the model's own. Backprop is truncated: it stops at the start of the chunk."""
        return self._advance(chunk, is_train=True)

    def reset(self) -> None:
        """Go back to rest. The next chunk may have another batch size."""
        self._states = {}

    def _advance(self, chunk: Any, is_train: bool) -> tuple[Any, Callable]:
        channel, forward = (
            _StateChannel(self._states),
            without(forward_of(self.model), CompiledForward),
        )
        with channel.opened():
            result = self._compiler.run(self.model, forward, chunk, is_train)
        # Only now, so that a chunk that was refused leaves the stream where it was.
        self._states = channel.after
        return result


class _StateChannel(SideChannel):
    """A state goes by its layer, so it does not matter which layers are compiled together."""

    in_chunks = True

    def __init__(self, before: _States) -> None:
        self.before, self.after = before, _States()

    def states_for(self, layers: list[Model], batch: Batch) -> States:
        size = len(batch.data)
        found = [self.before.get(key, (size, None)) for key in self._keys(layers)]
        for first_size, state in found:
            if first_size != size and state:
                raise ValueError(
                    f"this stream began with a batch of {first_size}, and got one of {size}; "
                    "call reset() to start again"
                )
        return tuple([state for _, state in found])

    def note(self, layers: list[Model], batch: Batch, result: Result) -> None:
        for key, state in zip(self._keys(layers), result.state, strict=True):
            self.after[key] = len(batch.data), state

    def _keys(self, layers: list[Model]) -> list[tuple[int, int]]:
        keys: list[tuple[int, int]] = []
        for layer in layers:
            key = layer.id, 0
            while key in self.after or key in keys:
                key = layer.id, key[1] + 1
            keys.append(key)
        return keys
