import numpy as np
import plain
import pytest
from thinc.api import chain, fix_random_seed

import snnlayers as snn
from snnlayers import encode


def test_rates_are_random_in_prediction_too_and_follow_the_seed():
    x = np.float32([[0, 0.3, 1]])
    np.testing.assert_allclose(encode.rate(x, 4000, max_rate=0.5).mean(axis=1), x / 2, atol=0.03)
    model, draws = snn.jit(chain(snn.RateEncoder(50), snn.LI())), []
    for seed in (0, 0, 1):
        fix_random_seed(seed)
        draws.append(model.predict(x))
    assert (draws[0] == draws[1]).all() and (draws[0] != draws[2]).any()
    spikes, backprop = snn.RateEncoder(8, max_rate=0.5).begin_update(x)
    assert backprop(np.ones_like(spikes)).tolist() == [[4, 4, 4]]
    assert encode.rate(np.zeros((2, 1, 3, 3)), 4).shape == (2, 4, 1, 3, 3)


def test_the_largest_value_fires_first_and_zero_never():
    spikes = encode.latency(np.float32([[1, 0.5, 0.01, 0]]), 5)
    assert np.argwhere(spikes[0]).tolist() == [[0, 0], [2, 1], [4, 2]]


def test_deltas_add_up_to_the_signal():
    signal = plain.noise(2, 50, 3).cumsum(axis=1)
    rises, falls = np.split(encode.delta(signal, 0.25), 2, axis=2)
    assert np.abs(signal[:, :1] + 0.25 * (rises - falls).cumsum(axis=1) - signal).max() <= 0.25
    assert not (rises * falls).any() and rises.min() == falls.min() == 0


def test_a_population_has_gaussian_tuning():
    activity = encode.population(np.float32([[0, 4]]), 3, low=0, high=4)
    np.testing.assert_allclose(activity[0], np.exp(-0.5 * np.array([0, 1, 4, 4, 1, 0])), rtol=1e-6)


@pytest.mark.parametrize("code", [encode.rate, encode.latency])
@pytest.mark.parametrize("bad", [255, -0.1, np.nan])
def test_values_out_of_range_are_refused(code, bad):
    with pytest.raises(ValueError, match="must be from 0 to 1"):
        code(np.float32([[0.5, bad]]))
