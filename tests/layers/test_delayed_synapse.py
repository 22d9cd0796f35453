import numpy as np
import plain
import pytest
from thinc.api import Adam

from snnlayers import DelayedSynapse, get_value, set_value


def impulse(n_steps, width=1):
    x = np.zeros((1, n_steps, width), np.float32)
    x[0, 0] = 1
    return x


@pytest.mark.parametrize("per", ["synapse", "axon"])
def test_output_and_delay_gradient_follow_the_equations(backend, per):
    x, dy = plain.spikes(3, 25, 5), plain.noise(3, 25, 4)
    layer = plain.with_values(DelayedSynapse(4, 5, max_delay=4, per=per, dt=0.5), b=plain.noise(4))
    weight, delay = get_value(layer, "W"), get_value(layer, "delay")
    assert delay.shape == ((4, 5) if per == "synapse" else (5,))
    steps = np.broadcast_to(delay / 0.5, (4, 5)).astype(int)
    y, backprop = layer.begin_update(x)
    backprop(dy)
    by_ms = plain.delay_gradient(x, weight, steps, dy, dt=0.5)
    by_ms = by_ms if per == "synapse" else by_ms.sum(axis=0)
    plain.assert_all_close(
        [y, layer.get_grad("delay")],
        [plain.delayed(x, weight, steps) + get_value(layer, "b"), by_ms],
    )


def test_delays_reach_from_zero_to_max_delay_and_no_further(backend):
    layer = plain.with_values(DelayedSynapse(2, 1, max_delay=7), W=1, delay=[[0], [7]])
    assert np.argwhere(layer.predict(impulse(10))[0]).tolist() == [[0, 0], [7, 1]]
    with pytest.raises(ValueError, match=r"delay must be from 0 to 7 ms.*max_delay; got 8"):
        set_value(layer, "delay", 8)


@pytest.mark.parametrize(("delay", "used"), [(2.6, 3), (2.5, 2), (3.5, 4)])
def test_one_rounded_delay_serves_training_prediction_and_reloading(backend, delay, used):
    layer = plain.with_values(DelayedSynapse(1, 1, max_delay=5), W=1, delay=delay)
    reloaded = DelayedSynapse(max_delay=5).from_bytes(layer.to_bytes())
    x = impulse(8)
    for y in (layer.begin_update(x)[0], layer.predict(x), reloaded.predict(x)):
        assert np.flatnonzero(y).tolist() == [used]
    assert get_value(layer, "delay") == get_value(reloaded, "delay") == used


def test_a_delay_pushed_to_its_limit_comes_back():
    layer = plain.with_values(DelayedSynapse(1, 1, max_delay=7), W=1, delay=3)
    x = np.roll(impulse(30), 8, axis=1)
    ramp = np.arange(30, dtype=np.float32).reshape(x.shape)
    for sign, limit in [(-1, 7), (1, 0), (-1, 7)]:
        optimizer = Adam(0.3)
        for _ in range(200):
            layer.begin_update(x)[1](sign * ramp)
            layer.finish_update(optimizer)
            set_value(layer, "W", 1)
            set_value(layer, "b", 0)
        assert get_value(layer, "delay") == limit
        assert np.flatnonzero(layer.predict(x)).tolist() == [8 + limit]


def test_a_teachers_delays_are_recovered_from_two_steps_away(backend):
    delay = np.random.randint(2, 15, (6, 10))
    weight = np.random.choice([-1, 1], delay.shape) * np.random.uniform(0.5, 1, delay.shape)
    start = delay + np.random.choice([-2, 2], delay.shape)
    student = plain.with_values(DelayedSynapse(6, 10, max_delay=16), W=weight, delay=start)
    teacher = plain.with_values(DelayedSynapse(6, 10, max_delay=16), W=weight, delay=delay)
    optimizer = Adam(5e-3)
    for _ in range(200):
        x = plain.spikes(16, 80, 10, rate=0.1)
        y, backprop = student.begin_update(x)
        backprop((y - teacher.predict(x)) / len(x))
        student.finish_update(optimizer)
    np.testing.assert_array_equal(get_value(student, "delay"), delay)


def test_masked_synapses_and_fixed_delays_stay_as_they_are():
    mask, x = np.array([[1, 0, 1], [0, 0, 1]]), plain.spikes(4, 20, 3)
    layer = DelayedSynapse(max_delay=5, mask=mask, learn_delays=False).initialize(X=x)
    weight, delay, optimizer = get_value(layer, "W"), get_value(layer, "delay"), Adam(0.1)
    for _ in range(10):
        layer.begin_update(x)[1](plain.noise(4, 20, 2))
        layer.finish_update(optimizer)
    trained = get_value(layer, "W")
    np.testing.assert_array_equal(trained != weight, mask)
    np.testing.assert_array_equal(get_value(layer, "delay"), delay)
    expected = plain.delayed(x, trained * mask, delay.astype(int)) + get_value(layer, "b")
    np.testing.assert_allclose(layer.predict(x), expected, atol=1e-5)
