import numpy as np
import plain
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import correlate
from thinc.api import chain

import snnlayers as snn
from snnlayers import LIF, AvgPool2d, Conv2d, Flatten, MaxPool2d, Readout, SumPool2d


def test_a_convolution_and_its_gradients_match_scipy(backend):
    x, weight = plain.noise(2, 3, 2, 7, 6), plain.noise(4, 2, 3, 2)
    layer = Conv2d(4, 2, kernel_size=(3, 2), stride=(2, 1), padding=(1, 0))
    y, backprop = plain.with_values(layer, W=weight, b=0.5).begin_update(x)
    padded = np.pad(x, [(0, 0)] * 3 + [(1, 1), (0, 0)])
    expected = np.concatenate([correlate(padded, w[None, None], "valid") for w in weight], axis=2)
    np.testing.assert_allclose(y, expected[:, :, :, ::2] + 0.5, atol=1e-4)
    dy = plain.noise(*y.shape)
    # For a linear map, each of its two arguments times its gradient gives the same sum.
    sums = (backprop(dy) * x).sum(), (layer.get_grad("W") * weight).sum()
    np.testing.assert_allclose(sums, ((y - 0.5) * dy).sum(), rtol=1e-3)


@pytest.mark.parametrize(
    ("pool", "reduce"), [(SumPool2d, np.sum), (AvgPool2d, np.mean), (MaxPool2d, np.max)]
)
def test_pooling(pool, reduce):
    x = plain.noise(2, 3, 2, 5, 6)
    expected = reduce(x[:, :, :, :4].reshape(2, 3, 2, 2, 2, 3, 2), axis=(4, 6))
    y, backprop = pool(2).begin_update(x)
    np.testing.assert_allclose(y, expected, atol=1e-6)
    assert (backprop(y) * x).sum() == pytest.approx((expected**2).sum(), rel=1e-5)
    np.testing.assert_allclose(
        pool(3, stride=1, padding=1).predict(x)[..., 2, 2],
        reduce(x[..., 1:4, 1:4], axis=(3, 4)),
        atol=1e-5,
    )


def test_a_convolutional_network_learns_the_direction_of_a_moving_dot(tmp_path):
    labels, X = np.arange(96) % 2, np.zeros((96, 6, 2, 8, 8), bool)
    for sample, (label, row) in enumerate(zip(labels, np.random.randint(8, size=96), strict=True)):
        X[sample, np.arange(6), 1, row, np.arange(6) if label else 7 - np.arange(6)] = True
    model = chain(Conv2d(4, padding=1), LIF(), SumPool2d(2), Flatten(), Readout())
    history = snn.fit(model, (X, labels), epochs=25, batch_size=32, progress=False)
    assert snn.evaluate(model, (X, labels)) > 0.9 and 0.01 < history.firing_rates["LIF"][0] < 0.3

    snn.save(model, tmp_path)
    uneven = [X[0, :4], X[1]]
    expected = [model.predict(sample[None])[0] for sample in uneven]
    np.testing.assert_allclose(snn.jit(snn.load(tmp_path)).predict(uneven), expected, atol=1e-5)
    inner = X[:1] * (np.arange(8) == 3)[:, None] + 0
    inner[0, 0, 0, 3, 3] = 1
    edge = inner[0, :, :, 3, [0, 7]].sum()
    assert snn.record(model, inner)["Conv2d"].synaptic_operations == 4 * (
        9 * inner.sum() - 3 * edge
    )


@pytest.mark.parametrize("share_kept", [0.1, 1])  # by events, and as a dense product
@settings(max_examples=5)
@given(seed=st.integers(1, 2**32))
def test_the_convolution_kernel_matches_core(share_kept, seed):
    pick = np.random.default_rng(seed).choice
    sizes = {name: pick([1, 2, 3], 2).tolist() for name in ("kernel_size", "stride", "dilation")}
    x = plain.spikes(pick([1, 5]), pick([1, 9]), pick([1, 3, 37]), pick([7, 50]), 9)
    x = (x + 1) * (np.random.default_rng(seed).random(x.shape) < share_kept)
    layer, results = Conv2d(int(pick([1, 5, 19, 70])), padding=int(pick(3)), **sizes), []
    dy = plain.noise(*layer.initialize(X=x).predict(x).shape)
    snn.set_value(layer, "b", plain.noise(layer.get_dim("nO")))
    for backend in ("kernels", "core"):
        with snn.use_backend(backend):
            y, backprop = layer.begin_update(x.astype(np.uint8) if seed % 2 else x)
            results.append([y, backprop(dy), *plain.take_gradients(layer)])
    plain.assert_all_close(*results)
