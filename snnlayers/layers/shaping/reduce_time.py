from thinc.api import Model, registry

from ... import checks
from ...bridge.adapter import own_layer
from ...core.signals.reductions import REDUCTIONS
from ...programs.readouts import ReduceProgram


@registry.layers("snnlayers.reduce_time.v1")
def reduce_time(how: str = "mean") -> Model:
    """Reduce each sample's valid steps, (batch, time, features) to (batch, features).

    `how` is "mean", "sum", "max", "last", or one of `Readout`'s sums of a softmax.
    """
    return own_layer("reduce_time", ReduceProgram(how=checks.one_of("how", how, REDUCTIONS)))
