import json

import jax
import numpy as np
import plain
import pytest

from snnlayers import checks
from snnlayers.cli import main
from snnlayers.recipes import delay_network


@pytest.mark.parametrize(
    ("queue", "name"),
    [("lossless", "lossless"), ("newest", "newest"), ("oldest", "oldest"), (2, "fifo2")],
)
def test_the_spikes_are_those_of_adseq(material, queue, name):
    reference = np.load(material / "reference/delay_network.npz")
    network, expected = (reference["weight"], reference["delays"]), reference[f"voltage_{name}"]
    voltage, spikes = delay_network.simulate(*network, n_steps=len(expected), queue=queue)
    np.testing.assert_array_equal(spikes, expected >= 1)
    np.testing.assert_allclose(voltage, expected, atol=0.006)
    dropped = delay_network.count_dropped(*network, n_steps=len(expected), queue=queue)
    assert (dropped > 0) == (queue != "lossless")


@pytest.mark.parametrize("shortest", [0.0, 2.0])
def test_short_and_long_delays_match_a_plain_loop(shortest):
    weight, delays = delay_network.make_network(5)
    delays[0, 1] = shortest
    voltage, line, due, expected = np.zeros(5), np.zeros(5), np.zeros((900, 5)), []
    for t in range(600):
        expected.append(voltage)
        current = weight @ np.roll(line, 1) + (t < 80)
        voltage = (voltage < 1) * (np.exp(-0.0025) * voltage + 0.025 * current)
        for i in np.flatnonzero((expected[-1] < 1) & (voltage >= 1)):
            due[t + np.rint(delays[i] / 0.025).astype(int), np.arange(5)] += 1
        line = np.exp(-0.0125) * line + due[t]
    np.testing.assert_allclose(
        delay_network.simulate(weight, delays, n_steps=600)[0], expected, atol=1e-3
    )


@pytest.mark.parametrize("queue", ["lossless", "newest", "oldest", 2])
def test_a_delay_gradient_has_the_sign_and_size_of_finite_differences(queue):
    weight, delays = np.float32([[0, 0.05], [0.03, 0]]), np.float32([[4, 3], [3.5, 4]])

    def loss(weight, delays):
        options = {"n_steps": 260, "queue": queue}
        return delay_network.simulate(weight, delays, **options)[0][-1].sum()

    forward, reverse = (mode(loss, (0, 1))(weight, delays) for mode in (jax.jacfwd, jax.jacrev))
    plain.assert_all_close(forward, reverse)
    nudge = np.float32([[0, 0.05], [0, 0]])
    slope = float(loss(weight, delays + nudge) - loss(weight, delays - nudge)) / 0.1
    assert slope < 0 and float(reverse[1][0, 1]) == pytest.approx(slope, rel=0.03)


@pytest.mark.parametrize(
    ("n", "queue", "most"),
    [(100, "newest", 20e6), (100, "lossless", 50e6), (1000, "lossless", 1e9)],
)
@pytest.mark.parametrize("gradient", ["surrogate", "spike_time"])
def test_a_reverse_gradient_fits_in_little_memory(n, queue, most, gradient):
    options = {"queue": queue, "gradient": gradient}
    gradient = jax.grad(lambda *net: delay_network.simulate(*net, **options)[1].sum(), (0, 1))
    plan = jax.jit(gradient).lower(*delay_network.make_network(n)).compile().memory_analysis()
    assert plan.temp_size_in_bytes < most


def test_bench_reports_every_mode_and_draws(capsys, tmp_path):
    options = f"--n 4 --steps 50 --queues none 2 --json --plot {tmp_path}/a.png"
    assert main(["bench", *options.split()]) == 0
    report = json.loads(capsys.readouterr().out)
    assert [result["mode"] for result in report["results"]] == [
        "simulation",
        "jacfwd",
        "jacrev",
    ] * 2
    assert all(result["us_per_step"] > 0 for result in report["results"])
    assert report["versions"]["jax"] == jax.__version__
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_bench_refuses_what_would_not_fit(capsys, monkeypatch):
    assert main(["bench", "--n", "1000000"]) == 1
    assert "would take 24,160.0 GB" in capsys.readouterr().err
    monkeypatch.setattr(checks, "memory_limit", lambda: 1_000_000)
    assert main(["bench", "--n", "20", "--steps", "2000", "--queues", "lossless"]) == 0
    assert (
        "jacrev"
        in [line for line in capsys.readouterr().out.splitlines() if "would take" in line][-1]
    )
