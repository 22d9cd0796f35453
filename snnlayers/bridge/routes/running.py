"""Running a lowered model as Thinc expects: an output on the host, and a backprop."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ...kernels.dispatch import BACKEND
from ...programs.base import Options
from ..batches.borrowing import safe_to_keep
from ..batches.host import is_discrete
from ..batches.padding import Buckets, PaddedBatch
from ..batches.sequences import Batch
from ..lowering.lower import Lowered
from .passes import run_passes
from .placement import Placement
from .side_channel import SideChannel


class Route(NamedTuple):
    """What a caller can ask of a pass, beyond Thinc's `X` and `is_train`."""

    placement: Placement = Placement()
    pads_batch: bool = True
    """If not, a batch's bits do not depend on the sizes of earlier ones."""
    is_private: bool = False
    """Whether the input is the caller's own, who neither writes to it nor wants its gradient."""


PLAIN = Route()


def run(
    lowered: Lowered,
    batch: Batch,
    is_train: bool,
    route: Route,
    buckets: Buckets,
    channel: SideChannel | None,
) -> tuple[Any, Callable]:
    program, placement = lowered.program, route.placement
    placement.agree_on_weights(lowered.layers)
    partition, params = placement.partition, lowered.read_params(is_train)
    program.check_values(batch.data)
    pads_batch = route.pads_batch and partition is None and channel is None
    padded = PaddedBatch(batch, program, buckets, pads_batch)
    if is_train and not route.is_private and batch.padded is None:
        padded.x = safe_to_keep(padded.x, batch.data)
    given = placement.place(params, padded, lowered.draw_keys(is_train))

    options, state = Options(is_train, BACKEND.get(), partition, for_thinc=True), ()
    if channel is not None:
        options = options._replace(
            record=channel.record, in_chunks=channel.in_chunks, cumulative=channel.cumulative
        )
        called = [lowered.layers[number] for number in program.calls]
        state = channel.states_for(called, batch)
    needs_dx = not route.is_private and not is_discrete(batch.data)
    result, backward = run_passes(program, placement, options, given, state, needs_dx)
    lowered.keep_statistics(result.statistics)
    if channel is not None:
        channel.note(called, batch, result._replace(y=padded.unpadded(result.y)))
    shape = result.y.shape

    def backprop(dY: Any) -> Any:
        program.check_differentiable(batch.data)
        gradients, dx = backward(padded.gradient_in(lowered.name, dY, shape))
        lowered.add_gradients(gradients)
        return padded.gradient_out(dx)

    return padded.output(result.y), backprop
