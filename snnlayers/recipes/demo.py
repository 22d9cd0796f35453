"""A first run: a delayed spiking network learns a task that only timing can solve."""

from thinc.api import fix_random_seed

from .. import Readout, SpikingLayer, evaluate, fit, operators
from ..data import interval_task

_CLASSES, _TRAIN, _TEST = 8, 2048, 512


def run_demo(seed: int = 0) -> float:
    """Train, with timings, and return the held-out accuracy."""
    fix_random_seed(seed)
    X, labels = interval_task(_TRAIN + _TEST, n_classes=_CLASSES, seed=seed)
    print(
        f"{_CLASSES} classes of spike pattern on {X.shape[2]} channels. Their spike counts are "
        f"alike, so counting gets {1 / _CLASSES:.1%}.\n"
        'SpikingLayer(64, max_delay=20) @ "delays" >> Readout() @ "readout"\n'
        "The first run on a machine also compiles the kernels.",
        flush=True,
    )
    with operators():
        model = SpikingLayer(64, max_delay=20) @ "delays" >> Readout() @ "readout"
    fit(model, (X[:_TRAIN], labels[:_TRAIN]), epochs=6)
    accuracy = evaluate(model, (X[_TRAIN:], labels[_TRAIN:]), batch_size=64)
    print(f"Held-out accuracy: {accuracy:.1%} on {_TEST} samples")
    return accuracy
