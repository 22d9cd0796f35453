from thinc.api import Model, registry

from ... import checks
from ...bridge.adapter import own_layer
from ...programs.encoders import RepeatProgram


@registry.layers("snnlayers.Repeat.v1")
def Repeat(n_steps: int) -> Model:
    """Hold a batch (batch, features) for `n_steps` steps, giving (batch, n_steps, features).

    Images (batch, channels, height, width) are held likewise.
    """
    return own_layer("Repeat", RepeatProgram(n_steps=checks.count("n_steps", n_steps)))
