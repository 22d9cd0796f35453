"""A whole model's need is set against what the process may use."""

from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from thinc.api import chain

from snnlayers import SpikingLayer, machine


@pytest.fixture
def limit(monkeypatch):
    def mock(n_bytes):
        monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=n_bytes))

    return mock


def test_layers_that_fit_one_by_one_are_refused_together(limit):
    limit(3e7)
    x = np.ones((1, 2, 500))
    assert SpikingLayer(500).initialize(X=x).get_dim("nI") == 500
    with pytest.raises(ValueError, match=r"the model around SpikingLayer .* may use 30.0 MB"):
        chain(*(SpikingLayer(500) for _ in range(6))).initialize(X=x)


def test_signals_that_fit_one_by_one_are_refused_together(limit):
    x = np.zeros((64, 5000, 8), np.uint8)
    model = chain(*(SpikingLayer(8, 8) for _ in range(6))).initialize()
    limit(1e8)
    for layer in model.layers:
        assert layer.begin_update(x)[0].shape == x.shape
    with pytest.raises(ValueError, match=r"training 3 layers .* use smaller batches"):
        model.begin_update(x)


def test_feedback_delays_are_counted_at_what_they_take(limit):
    limit(1e9)
    with pytest.raises(ValueError, match=r"would take 1\.\d GB, and this process may use 1.0 GB"):
        SpikingLayer(3000, 10, recurrent_delay=(1, 10)).initialize()


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": 123}),
        ("0::/job/step", {"job/memory.max": 123, "job/step/memory.max": "max"}),
        ("4:memory:/docker/abc\n3:cpu:/", {"memory/memory.limit_in_bytes": 123}),
    ],
)
def test_a_containers_limit_counts(tmp_path, monkeypatch, membership, files):
    files = {f"sys/fs/cgroup/{name}": size for name, size in files.items()}
    for name, content in (files | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(machine, "_ROOT", tmp_path)
    assert machine.memory_limit() == 123
