from thinc.api import Model, registry

from ... import checks
from ...bridge.adapter import own_layer
from ...programs.encoders import PadProgram


@registry.layers("snnlayers.PadTime.v1")
def PadTime(duration: float, *, dt: float = 1.0) -> Model:
    """Add `duration` ms of silence after each sample, so that its last spikes can still arrive.

    Put it first, with about the sum of the delays behind it. In a `Stream` it adds nothing, since
    there the next chunk follows.
    """
    program = PadProgram(
        duration=checks.non_negative("duration", duration), dt=checks.positive("dt", dt)
    )
    return own_layer("PadTime", program)
