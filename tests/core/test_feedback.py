"""Delayed feedback, queues and checkpoints."""

import jax
import jax.numpy as jnp
import numpy as np
import plain
import pytest
from thinc.api import Adam

from snnlayers import LI, DelayedSynapse, SpikingLayer, core, count_dropped, get_value
from snnlayers.programs.base import Options

QUEUES = ["lossless", "newest", "oldest", 2]


def plain_feedback(drive, weight, steps, queue):
    """A default LIF population's spikes, and how many its feedback dropped."""
    synapses = {pair: plain.Synapse(k - 1, queue) for pair, k in np.ndenumerate(steps)}
    voltage, spikes = np.zeros(len(weight)), np.zeros((len(drive) + 1, len(weight)))
    for t, x in enumerate(drive):
        voltage = np.exp(-0.1) * voltage + x
        for (o, i), synapse in synapses.items():
            voltage[o] += weight[o, i] * synapse.step(t, spikes[t, i])
        spikes[t + 1] = voltage >= 1
        voltage -= spikes[t + 1]
    return spikes[1:], sum(synapse.dropped for synapse in synapses.values())


@pytest.mark.parametrize("queue", QUEUES)
@pytest.mark.parametrize("per", ["synapse", "axon"])
def test_delayed_feedback_matches_a_plain_loop(backend, queue, per):
    layer = SpikingLayer(5, 5, recurrent_delay=(1, 9), queue=queue, per=per)
    plain.with_values(layer, W=np.eye(5), W_rec=0.4 * plain.noise(5, 5))
    samples = [0.3 + 0.5 * plain.noise(length, 5) for length in (60, 25)]
    steps = np.broadcast_to(get_value(layer, "delay_rec"), (5, 5)).astype(int)
    expected = [plain_feedback(x, get_value(layer, "W_rec"), steps, queue) for x in samples]
    for actual, (spikes, _) in zip(layer.predict(samples), expected, strict=True):
        np.testing.assert_array_equal(actual, spikes)
    dropped = sum(count for _, count in expected)
    assert count_dropped(layer, samples) == dropped and (dropped > 0) == (queue != "lossless")


@pytest.mark.parametrize(
    ("queue", "arrivals"),
    [("lossless", [3, 4, 5, 6]), ("newest", [6]), ("oldest", [3]), (2, [3, 4]), (3, [3, 4, 5])],
)
def test_a_queue_keeps_the_spikes_that_it_says(queue, arrivals):
    layer = plain.with_values(DelayedSynapse(1, 1, max_delay=3, queue=queue), W=1, delay=3)
    x = (np.arange(9) < 4).reshape(1, 9, 1)
    assert np.flatnonzero(layer.predict(x)).tolist() == arrivals
    assert count_dropped(layer, x) == 4 - len(arrivals)


def test_feedback_gradients_match_backpropagation_by_hand(backend):
    layer = SpikingLayer(3, 3, neuron=LI(), recurrent_delay=(0.5, 3), dt=0.5)
    weight = 0.03 * plain.noise(3, 3)
    plain.with_values(layer, W=np.eye(3), W_rec=weight)
    steps = (2 * get_value(layer, "delay_rec")).astype(int)
    y, backprop = layer.begin_update(plain.noise(1, 20, 3))
    dy = plain.noise(1, 20, 3)
    dx = backprop(dy)

    error, d_weight = np.zeros((30, 3)), np.zeros((3, 3))
    for t in reversed(range(20)):
        error[t] = dy[0, t] + np.exp(-0.05) * error[t + 1]
        for (o, i), k in np.ndenumerate(steps):
            error[t, i] += weight[o, i] * error[t + k, o]
            d_weight[o, i] += y[0, t, i] * error[t + k, o]
    d_delay = plain.delay_gradient(y, weight, steps, error[None, :20], dt=0.5)
    actual = dx[0], layer.get_grad("W_rec"), layer.get_grad("delay_rec")
    plain.assert_all_close(actual, [error[:20], d_weight, d_delay])


@pytest.mark.parametrize("queue", QUEUES[1:])
def test_a_queue_that_drops_nothing_has_the_lossless_gradient(queue):
    spikes = np.zeros((30, 2, 3), np.float32)
    spikes[[1, 12], 0, 0] = spikes[[3, 20], 1, 1] = spikes[7, :, 2] = 1
    weight, delay, dy = plain.noise(4, 3), np.random.uniform(0, 5, (4, 3)), plain.noise(30, 2, 4)

    def gradients(queue):
        line = core.DelayLine(5, queue=queue)

        def loss(weight, delay):
            wiring = line.connect(weight, delay)

            def step(state, sent):
                return line.step(wiring, state, sent)[::-1]

            return (jax.lax.scan(step, line.init(2, 4, 3), spikes)[1] * dy).sum()

        return jax.grad(loss, (0, 1))(weight, delay)

    plain.assert_all_close(gradients(queue), gradients("lossless"))


def test_masks_remove_synapses_for_good(backend):
    mask, x = plain.spikes(6, 4, rate=0.6), plain.spikes(8, 30, 4)
    layer = SpikingLayer(mask=mask, recurrent_delay=(1, 4), self_connections=False).initialize(X=x)
    for _ in range(3):
        y, backprop = layer.begin_update(x)
        backprop(plain.noise(*y.shape))
        assert not layer.get_grad("W")[mask == 0].any()
        layer.finish_update(Adam(0.01))
    np.testing.assert_array_equal(get_value(layer, "W") != 0, mask)
    np.testing.assert_array_equal(get_value(layer, "W_rec") == 0, np.eye(6))


@pytest.mark.parametrize(
    "options",
    [
        {"recurrent": True},
        {"max_delay": 7, "recurrent_delay": (1, 9)},
        {"max_delay": 7, "per": "axon", "normalize": True},
        {"max_delay": 3, "recurrent_delay": (2, 4), "queue": 2},
    ],
    ids=str,
)
def test_checkpoints_change_no_result(options):
    samples, results = [plain.spikes(length, 4, rate=0.4) for length in (32, 13)], []
    first = SpikingLayer(5, **options).initialize(X=samples)
    second = SpikingLayer(5, checkpoint=True, **options).initialize(X=samples)
    for name in first.param_names:
        second.set_param(name, first.get_param(name).copy())
    dY = [plain.noise(len(x), 5) for x in samples]
    for layer in (first, second):
        Y, backprop = layer.begin_update(samples)
        results.append([*Y, *backprop(dY), *plain.take_gradients(layer)])
    plain.assert_all_close(*results)


def backward_bytes(n, n_steps, **options):
    layer = SpikingLayer(n, 2, recurrent=True, **{"recurrent_delay": (1, 8)} | options).initialize()
    program = layer.attrs["program"]
    params = {name: get_value(layer, name) for name in program.quantities}

    def kept(params, x):
        state = program.init_state(params, x)
        return jax.vjp(lambda p: program.apply(p, state, x, None, None, Options()).y, params)[1]

    residuals = jax.eval_shape(kept, params, jnp.zeros((1, n_steps, 2)))
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(residuals))


@pytest.mark.parametrize("queue", QUEUES)
def test_backward_memory_is_far_below_steps_times_synapses(queue):
    assert backward_bytes(100, 10_000, queue=queue) < 4 * 10_000 * 100 * 16


def test_plain_feedback_keeps_no_weights_for_each_step():
    assert backward_bytes(100, 10_000, recurrent_delay=None) < 4 * 10_000 * 100 * 16


def test_checkpoints_make_memory_grow_with_the_square_root():
    short, long = (backward_bytes(200, n_steps, checkpoint=True) for n_steps in (2500, 40_000))
    assert long < 4.5 * short and long < backward_bytes(200, 40_000) / 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recurrent_delay": (0.5, 3)}, "recurrent_delay must be at least dt=1"),
        ({"recurrent_delay": (3, 2)}, r"recurrent_delay must be \(low, high\)"),
        ({"recurrent_delay": 3}, r"recurrent_delay must be \(low, high\)"),
        ({"queue": 0}, "queue must be 'lossless'"),
        ({"recurrent_mask": np.eye(4)}, "needs feedback"),
    ],
)
def test_mistakes_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        SpikingLayer(4, **options)
