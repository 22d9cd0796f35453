import gc
import itertools
import tracemalloc

import jax
import numpy as np
import plain
import pytest
from thinc.api import Linear, Relu, chain, residual

import snnlayers as snn
from snnlayers import LI, DelayedSynapse, Readout, SpikingLayer, Stream, profile, with_time


def delayed_by_nine():
    return plain.with_values(DelayedSynapse(2, 2, max_delay=9), W=np.eye(2), delay=9)


def many_parts():
    shared = SpikingLayer(5, max_delay=9, recurrent_delay=(1, 6), normalize=True)
    lossy = SpikingLayer(5, max_delay=4, per="axon", recurrent=True, queue="oldest")
    first = chain(snn.DeltaEncoder(0.5), snn.with_time(Linear(5)))
    return chain(first, shared, residual(chain(lossy, shared)), Readout(2, reduce=None))


@pytest.mark.parametrize("sizes", [[1] * 30, [4, 26]], ids=["30 x 1", "4 + 26"])
def test_chunks_give_the_whole_run(backend, sizes):
    x = plain.noise(3, 30, 2)
    model = many_parts().initialize(X=x)
    stream = Stream(snn.jit(model))
    chunks = [stream(chunk) for chunk in np.split(x, np.cumsum(sizes)[:-1], axis=1)]
    np.testing.assert_allclose(np.concatenate(chunks, axis=1), model.predict(x), atol=1e-5)


def test_samples_may_advance_unequally():
    x = plain.noise(2, 20, 2)
    model = chain(delayed_by_nine(), SpikingLayer(4, recurrent_delay=(1, 5)), LI()).initialize(X=x)
    stream = Stream(model)
    first, second = stream([x[0, :3], x[1, :15]]), stream([x[0, 3:], x[1, 15:]])
    joined = [np.concatenate(pair) for pair in zip(first, second, strict=True)]
    np.testing.assert_allclose(joined, model.predict(x), atol=1e-5)


def test_streams_are_independent_and_keep_their_batch_size():
    model, x = delayed_by_nine(), plain.spikes(8, 18, 2)
    one, other = Stream(model), Stream(model)
    one(x[:, :9]), other(x[:, :9])
    other.reset()
    with pytest.raises(ValueError, match="batch of 8, and got one of 3"):
        one(x[:3, 9:])
    assert not other(x[:3, 9:]).any() and not model.predict(x[:, 9:]).any()
    np.testing.assert_array_equal(one(x[:, 9:]), x[:, :9])


def test_a_readout_reduces_its_chunk():
    x = plain.noise(2, 10, 3)
    options = {"normalize_outputs": False}
    every = Readout(2, reduce=None, **options).initialize(X=x)
    mean = plain.with_values(Readout(2, 3, reduce="mean", **options), W=snn.get_value(every, "W"))
    stream = Stream(mean)
    stream(x[:, :6])
    np.testing.assert_allclose(stream(x[:, 6:]), every.predict(x)[:, 6:].mean(axis=1), atol=1e-6)


def test_backprop_stops_at_the_start_of_a_chunk(backend):
    layer, stream = (layer := LI(learn="tau_mem").initialize(X=np.ones((1, 1, 1)))), Stream(layer)
    stream(np.ones((1, 1, 1)))
    voltage, backprop = stream.begin_update(np.zeros((1, 2, 1)))
    beta = np.exp(-0.1)
    np.testing.assert_allclose(voltage.ravel(), [beta, beta**2], rtol=1e-6)
    np.testing.assert_allclose(backprop(np.ones((1, 2, 1))).ravel(), [1 + beta, 1], rtol=1e-6)
    assert layer.get_grad("tau_mem").item() == pytest.approx((1 + 2 * beta) * beta / 100, rel=1e-5)


def test_a_thousand_chunks_take_no_more_memory():
    stream, x, sizes = (
        Stream(SpikingLayer(4, 2, max_delay=3).initialize()),
        plain.spikes(1, 2, 2),
        [],
    )
    stream(x), stream(x)
    tracemalloc.start()
    for _ in range(2):
        for _ in range(500):
            stream(x)
        gc.collect()
        sizes.append((plain.traced_bytes(), len(jax.live_arrays())))
    tracemalloc.stop()
    assert sizes[1][0] - sizes[0][0] < 20_000 and sizes[1][1] <= sizes[0][1]


def test_a_chunk_is_one_compiled_call_and_the_state_outlasts_a_change_of_route(passes):
    x = plain.spikes(2, 24, 3)
    layers = with_time(Relu(4)), residual(SpikingLayer(4, max_delay=3)), Readout(2, reduce=None)
    model = chain(*layers).initialize(X=x)
    expected, stream, (first, second, third) = model.predict(x), Stream(model), np.split(x, 3, 1)
    passes.clear()
    chunks = [stream(first), stream(list(second))]
    assert len(passes) == 2
    with profile(model):
        chunks.append(stream(third))
    plain.assert_all_close([np.concatenate(chunks, axis=1)], [expected])


RESETTABLE = {
    "delays": lambda: [snn.SpikingLayer(5, max_delay=4, recurrent_delay=(1, 4))],
    "queues": lambda: [snn.SpikingLayer(5, max_delay=4, recurrent_delay=(1, 4), queue=2)],
    "newest": lambda: [snn.SpikingLayer(5, max_delay=4, recurrent=True, queue="newest")],
    "not at 0": lambda: [snn.DeltaEncoder(0.4), snn.SpikingLayer(5, neuron=snn.Izhikevich())],
}


@pytest.mark.parametrize("samples", [[0, 2], np.array([True, False, True])])
@pytest.mark.parametrize("name", RESETTABLE)
def test_some_samples_start_again_and_the_others_go_on(name, samples):
    x = plain.spikes(3, 24, 4, rate=0.5)
    readout = snn.Readout(2, reduce="mean", max_delay=2)
    model = chain(*RESETTABLE[name](), readout).initialize(X=x)
    stream = snn.Stream(model, cumulative=True)
    stream(x[:, :8])
    stream.reset(samples[:1] if isinstance(samples, list) else [])
    stream.reset(samples[1:] if isinstance(samples, list) else samples)
    assert "after 8 steps" in str(stream)
    stream(x[:, 8:16])
    plain.assert_all_close([stream(x[:, 16:])], [model.predict([x[0, 8:], x[1], x[2, 8:]])])


@pytest.mark.parametrize("how", ["softmax_votes", "softmax_sum", "mean", "sum", "max", "last"])
def test_a_cumulative_stream_gives_what_a_run_so_far_does(how):
    x, ends = plain.noise(2, 24, 4), np.array([[0, 0], [3, 0], [3, 7], [24, 20]])
    for last in snn.Readout(3, reduce=how), snn.reduce_time(how):
        model = chain(snn.LI(), last).initialize(X=x)
        stream = snn.Stream(model, cumulative=True)
        for starts, stops in itertools.pairwise(ends):
            found = stream([row[a:b] for row, a, b in zip(x, starts, stops, strict=True)])
            so_far = [row[:stop] for row, stop in zip(x, stops, strict=True)]
            plain.assert_all_close([found], [model.predict(so_far)])


def test_samples_that_a_stream_lacks_and_a_readout_that_cannot_accumulate_are_refused():
    stream = snn.Stream(snn.LI())
    stream(plain.noise(3, 4, 2))
    for samples in [3], [True, False], [0.5]:
        with pytest.raises(ValueError, match="batch size of 3"):
            stream.reset(samples)
    with pytest.raises(ValueError, match="cannot be cumulative"):
        snn.Stream(snn.FirstSpikeReadout(2), cumulative=True)
