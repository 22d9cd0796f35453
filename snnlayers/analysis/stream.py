"""Running a model chunk by chunk."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from thinc.api import Model

from ..arrays import Host
from ..bridge.batches.sequences import Batch
from ..bridge.models.structure import check_layer, program_of, stock_kind
from ..bridge.models.time_axis import check_streamable
from ..bridge.models.wrappers import without
from ..bridge.routes.jit import CompiledForward, Compiler
from ..bridge.routes.side_channel import SideChannel
from ..bridge.thinc_internals import forward_of
from ..bridge.values import get_dt, real_step
from ..core.masking import has_time
from ..display.blocks import Block, Column, Table
from ..display.printable import Printable
from ..display.text import format_bytes, plural
from ..programs.base import Result
from ..programs.layer import Restarting, States
from ..programs.readouts import Cumulative, FirstSpikeProgram
from ..timing.names import name_layers

_States = dict[tuple[int, int], tuple[int, Any]]
"""A batch size and a state for each layer's `id` and the number of its call."""
_COLUMNS = *(Column(title, is_left=True) for title in ("layer", "kind", "state of")), Column("size")


class Stream(Printable):
    """Carries a model's state from chunk to chunk, spikes under way included.

    >>> stream = Stream(model)
    >>> for chunk in chunks:  # each (batch, time, features)
    ...     Y = stream(chunk)

    The chunks' outputs are those of one whole run, except that a readout reduces each chunk. A
    chunk is one compiled call, as under `jit`. The model holds no state, so it can serve several
    streams and ordinary calls at once.

    Args:
        cumulative: A `Readout` or `reduce_time` covers all that each sample has seen since its
            reset, and so gives what one whole run up to there would.
    """

    def __init__(self, model: Model, *, cumulative: bool = False) -> None:
        get_dt(check_layer("model", model))
        check_streamable(model)
        if cumulative:
            _check_can_accumulate(model)
        self.model, self.cumulative = model, bool(cumulative)
        self._states: _States = {}
        self._n_chunks = self._n_steps = 0
        self._compiler = Compiler()

    def __call__(self, chunk: Any) -> Any:
        return self._advance(chunk, is_train=False)[0]

    def begin_update(self, chunk: Any) -> tuple[Any, Callable]:
        """Like the model's own. Backprop is truncated: it stops at the start of the chunk."""
        return self._advance(chunk, is_train=True)

    def reset(self, samples: Any = None) -> None:
        """Go back to rest, after which the next chunk may have another batch size.

        With `samples`, their numbers or a True or False for each, the others go on as they are.
        """
        if samples is None:
            self._states = {}
            self._n_chunks = self._n_steps = 0
            return
        self._states = {
            key: (size, _restarting(state, _chosen(samples, size)))
            for key, (size, state) in self._states.items()
        }

    def _blocks(self) -> list[Block]:
        if not self._states:
            return ["A Stream at rest."]
        names, rows = name_layers(self.model), []
        layers = {layer.id: layer for layer in self.model.walk()}
        for (key, call), (_, state) in self._states.items():
            state = state.state if isinstance(state, Restarting) else state
            state = state.own if isinstance(state, Cumulative) and state.own else state
            if n_bytes := sum(leaf.nbytes for leaf in jax.tree.leaves(state)):
                parts = state._asdict().items() if hasattr(state, "_asdict") else ()
                held = ", ".join(name for name, part in parts if jax.tree.leaves(part))
                rows.append(
                    [names[key] + "'" * call, layers[key].name, held, format_bytes(n_bytes)]
                )
        size, ms = next(iter(self._states.values()))[0], self._n_steps * real_step(self.model)
        return [
            f"A Stream of {plural(size, 'sample')}, after {plural(self._n_steps, 'step')} "
            f"({ms:,g} ms) in {plural(self._n_chunks, 'chunk')}",
            Table(_COLUMNS, rows),
        ]

    def _advance(self, chunk: Any, is_train: bool) -> tuple[Any, Callable]:
        channel, forward = (
            _StateChannel(self._states, self.cumulative),
            without(forward_of(self.model), CompiledForward),
        )
        with channel.opened():
            result = self._compiler.run(self.model, forward, chunk, is_train)
        # Only now, so that a chunk that was refused leaves the stream where it was.
        self._states = channel.after
        self._n_chunks, self._n_steps = self._n_chunks + 1, self._n_steps + channel.n_steps
        return result


def _check_can_accumulate(model: Model) -> None:
    for node in model.walk():
        if isinstance(program_of(node), FirstSpikeProgram) or stock_kind(node).startswith(
            "reduce_"
        ):
            raise ValueError(
                f"{node.name!r} reads one chunk at a time, and cannot be cumulative. "
                "End on a Readout or reduce_time"
            )


def _chosen(samples: Any, size: int) -> Host:
    given, chosen = np.atleast_1d(samples), np.zeros(size, bool)
    is_mask = given.dtype == bool and given.shape == (size,)
    are_numbers = given.dtype.kind in "iu" and ((given >= -size) & (given < size)).all()
    if given.size and not (is_mask or are_numbers):
        raise ValueError(
            f"samples must be numbers below the stream's batch size of {size}, or a True or False "
            f"for each; got {samples!r}"
        )
    chosen[given if given.size else []] = True
    return chosen


def _restarting(state: Any, samples: Host) -> Any:
    if isinstance(state, Restarting):
        return state._replace(samples=state.samples | samples)
    return Restarting(state, samples) if jax.tree.leaves(state) else state


class _StateChannel(SideChannel):
    """A state goes by its layer, so it does not matter which layers are compiled together."""

    in_chunks = True

    def __init__(self, before: _States, cumulative: bool) -> None:
        self.cumulative = cumulative
        self.before, self.after, self.n_steps = before, _States(), 0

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
        self.n_steps = max(self.n_steps, batch.data.shape[1] if has_time(batch.data) else 0)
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
