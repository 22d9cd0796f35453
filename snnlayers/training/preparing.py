"""Getting a model ready to train."""

from contextlib import ExitStack
from typing import Any

import numpy as np
from thinc.api import Model

from .. import checks
from .batches import Examples
from .losses import are_labels


def initialize_if_needed(model: Model, examples: Examples, batch_size: int) -> None:
    """Initialise the layers that have no weights yet, and leave the others as they are."""
    if _is_ready(model):
        return
    X, Y = examples.sample(batch_size)
    if are_labels(Y):  # Thinc would count only the classes that happen to be in the sample
        n_classes = max(int(examples.targets.max()), 1) + 1
        checks.fits_in_memory(f"labels up to {n_classes - 1:,}", 8 * n_classes * len(Y))
        Y = (Y[:, None] == np.arange(n_classes)).astype(np.float32)
    elif isinstance(Y, np.ndarray) and Y.ndim == 1:
        Y = Y[:, None]
    with ExitStack() as undo:
        for node in model.walk():
            if node.param_names and _is_ready(node):
                undo.callback(setattr, node, "init", node.init)
                node.init = _keep
        model.initialize(X=X, Y=Y)


def _is_ready(model: Model) -> bool:
    return all(node.has_param(name) for node in model.walk() for name in node.param_names)


def _keep(model: Model, X: Any = None, Y: Any = None) -> None:
    """The init of a layer that already has its weights."""
