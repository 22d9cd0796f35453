"""The layers give the outputs and gradients that are stored for them."""

import numpy as np
import plain
import pytest
import reference


@pytest.mark.parametrize("name", reference.CASES)
def test_stored_outputs_and_gradients_are_reproduced(name, backend):
    stored = np.load(reference.FILE)
    then = {key.partition("/")[2]: stored[key] for key in stored if key.startswith(f"{name}/")}
    now = reference.results(name)
    assert now.keys() == then.keys()
    plain.assert_all_close([now[key] for key in then], list(then.values()), 3e-5)
