"""Counting the spikes that queues drop."""

from typing import Any

import numpy as np
from thinc.api import Model

from ..bridge.keeping import Keeper
from ..core import circuit


def count_dropped(model: Model, X: Any) -> int:
    """How many spikes the model's queues drop while it predicts `X`, counted at each synapse."""
    keeper = Keeper()
    with keeper.in_force():
        model.predict(X)
    return sum(int(np.sum(np.asarray(circuit.count_dropped(state)))) for _, state in keeper.kept)
