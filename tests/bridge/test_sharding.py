"""Four virtual CPU devices, and two real processes on loopback."""

import os
import pickle
import socket
import subprocess
import sys
from pathlib import Path

import jax
import models
import numpy as np
import plain
import pytest
from thinc.api import fix_random_seed

from snnlayers import SpikingLayer, data_parallel, fit, model_parallel


@pytest.mark.parametrize("spread", [data_parallel, model_parallel])
@pytest.mark.parametrize("make", models.MODELS)
def test_training_on_four_devices_matches_one(make, spread):
    (params, output), (expected, expected_output) = models.train(make, spread), models.train(make)
    plain.assert_all_close([*params, output], [*expected, expected_output], 1e-3)


@pytest.mark.parametrize(
    ("spread", "rows", "neurons"), [(data_parallel, 2, 8), (model_parallel, 7, 2)]
)
def test_each_device_holds_its_share(spread, rows, neurons, passes):
    x = plain.spikes(7, 6, 5)
    layer = SpikingLayer(8, recurrent=True, recurrent_delay=(1, 3), per="axon", checkpoint=True)
    expected = layer.initialize(X=x).predict(x)
    passes.clear()
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(spread(layer))).predict(x), expected)
    (given,) = passes
    placed, weight = given.x, given.params[0].trained["W_rec"]
    assert [shard.data.shape for shard in placed.addressable_shards] == [(rows, 6, 5)] * 4
    assert {shard.data.shape for shard in weight.addressable_shards} == {(neurons, 8)}


def test_devices_that_do_not_exist_are_refused():
    with pytest.raises(ValueError, match=f"at most {len(jax.devices())}"):
        data_parallel(SpikingLayer(), 99)


WORKER = """
import os, pickle, sys, jax
port, rank, task = sys.argv[1], int(sys.argv[2]), sys.argv[3]
address = f"127.0.0.1:{port}"
jax.distributed.initialize(
    address, 2, rank, coordinator_bind_address=address, heartbeat_timeout_seconds=10
)
import models, numpy as np, snnlayers as snn
from thinc.api import fix_random_seed

part = slice(0, 4) if rank == 0 else slice(4, 7)
if task == "die":
    model, X = models.stock()
    model = snn.data_parallel(model).initialize(X=X)
    for step in range(10**6):
        guesses, backprop = model.begin_update(X[part])
        backprop(guesses)
        if rank == 1 and step == 2:
            os._exit(9)

results = [models.train(models.spiking, snn.data_parallel, part)]
results.append(models.train(models.unequal, snn.model_parallel, part))
fix_random_seed(0)
model, X = models.held()
fix_random_seed(rank)  # the first process's weights must win
model = snn.data_parallel(model.initialize(X=X))
data = X[part], np.arange(7)[part] % 3
history = snn.fit(model, data, valid=data, epochs=5, progress=False)
results.append(([model.layers[0].get_param("W")], history.loss))
pickle.dump(results, open(f"{rank}.pickle", "wb"))
"""


def run_two(task, folder):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    env = os.environ | {
        "PYTHONPATH": str(Path(__file__).parents[1] / "helpers"),
        "JAX_NUM_CPU_DEVICES": "2",
    }
    options = {"cwd": folder, "env": env, "stderr": subprocess.PIPE, "text": True}
    workers = [
        subprocess.Popen([sys.executable, "-c", WORKER, str(port), str(rank), task], **options)
        for rank in range(2)
    ]
    try:
        return [(worker.communicate(timeout=240)[1], worker.returncode) for worker in workers]
    finally:
        for worker in workers:
            worker.kill()


def test_two_processes_end_with_the_weights_of_one(tmp_path):
    for errors, status in run_two("train", tmp_path):
        assert status == 0, errors
    expected = [models.train(make) for make in (models.spiking, models.unequal)]
    fix_random_seed(0)
    model, X = models.held()
    fix_random_seed(0)
    data = X, np.arange(7) % 3
    history = fit(model.initialize(X=X), data, valid=data, epochs=5, progress=False)
    for rank, part in enumerate((slice(0, 4), slice(4, 7))):
        *trained, (fitted, losses) = pickle.loads((tmp_path / f"{rank}.pickle").read_bytes())
        for (params, output), (one, whole) in zip(trained, expected, strict=True):
            plain.assert_all_close([*params, output], [*one, whole[part]], 1e-3)
        plain.assert_all_close(
            [*fitted, losses], [model.layers[0].get_param("W"), history.loss], 1e-3
        )


def test_a_process_stops_with_an_error_when_the_other_dies(tmp_path):
    (errors, survivor), (_, victim) = run_two("die", tmp_path)
    assert victim == 9 and survivor != 0 and errors
