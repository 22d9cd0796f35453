"""Every registered layer gives the same on every route: a plain call is the measure."""

from importlib.metadata import entry_points

import jax
import numpy as np
import plain
import pytest
from thinc.api import Adam, Linear, Relu, chain, fix_random_seed, noop, registry

import snnlayers as snn
from snnlayers.bridge.routes.repeating import for_training_loop

SEQUENCE, ROWS, FRAMES = (3, 8, 4), (3, 4), (3, 8, 2, 4, 4)
CASES = {
    "ALIF": (lambda make: make(learn="jump"), SEQUENCE),
    "AdLIF": (lambda make: make(learn="coupling", refractory=2), SEQUENCE),
    "AvgPool2d": (lambda make: make(), FRAMES),
    "Conv2d": (lambda make: make(3, padding=1, stride=2), FRAMES),
    "DelayedSynapse": (lambda make: make(3, max_delay=3, queue=2, mask=np.tri(3, 4)), SEQUENCE),
    "DeltaEncoder": (lambda make: make(0.3), SEQUENCE),
    "FirstSpikeReadout": (lambda make: make(3), SEQUENCE),
    "Flatten": (lambda make: make(), FRAMES),
    "IF": (lambda make: make(reset="zero"), FRAMES),
    "Izhikevich": (lambda make: make(c=-50, learn="jump"), SEQUENCE),
    "JaxWrapper": (lambda make: make(scaled, {"gain": 1.5}), SEQUENCE),
    "LI": (lambda make: make(tau_syn=[1, 2, 3, 4], learn="tau_syn"), SEQUENCE),
    "LIF": (lambda make: make(tau_syn=2, surrogate=snn.Arctan(3), learn="threshold"), SEQUENCE),
    "LatencyEncoder": (lambda make: make(5), ROWS),
    "MaxPool2d": (lambda make: make(3, stride=1), FRAMES),
    "Neuron": (lambda make: make(leaking, {"k": 0.5}, ranges={"k": (0, 1)}, learn="k"), SEQUENCE),
    "PadTime": (lambda make: make(3), SEQUENCE),
    "PopulationEncoder": (lambda make: make(3), SEQUENCE),
    "RateEncoder": (lambda make: make(5, max_rate=0.5), ROWS),
    "Readout": (lambda make: make(3, max_delay=2, reduce=None), SEQUENCE),
    "Repeat": (lambda make: make(5), ROWS),
    "SpikeGLM": (lambda make: make(3, max_delay=3, basis=2, covariate_delay=1), SEQUENCE),
    "SpikingLayer": (lambda make: make(5, max_delay=2, recurrent_delay=(1, 3)), SEQUENCE),
    "SumPool2d": (lambda make: make(), FRAMES),
    "add": (lambda make: make(snn.SpikingLayer(4), snn.LI()), SEQUENCE),
    "benchmark": (lambda make: make(snn.SpikingLayer(4, recurrent=True), "timed"), SEQUENCE),
    "concatenate": (lambda make: make(snn.SpikingLayer(2), snn.LI()), SEQUENCE),
    "data_parallel": (lambda make: make(snn.SpikingLayer(4)), SEQUENCE),
    "jit": (lambda make: make(chain(snn.SpikingLayer(4), snn.LI())), SEQUENCE),
    "model_parallel": (lambda make: make(snn.SpikingLayer(3, recurrent=True)), SEQUENCE),
    "reduce_time": (lambda make: make("max"), SEQUENCE),
    "with_time": (lambda make: make(chain(Relu(5), Linear(2))), SEQUENCE),
}
HOLD_CODE = ("JaxWrapper", "Neuron")
ENTRIES = {
    entry.name.split(".")[1]: entry
    for entry in entry_points(group="thinc_layers")
    if entry.name.startswith("snnlayers.")
}


def scaled(params, x):
    return params["gain"] * x


def leaking(settings, state, x):
    voltage = settings["k"] * state[0] + x
    return voltage, (voltage,)


def build(name):
    return chain(CASES[name][0](ENTRIES[name].load()), noop())


def a_pass(model, run, x):
    fix_random_seed(1)
    y, backprop = run(x)
    dy = np.cos(np.arange(y.size, dtype=np.float32)).reshape(y.shape)
    return [y, backprop(dy), *plain.take_gradients(model)]


def seeded(run, *args):
    fix_random_seed(1)
    return run(*args)


def test_every_registered_layer_has_a_case_and_is_public():
    registered = {name for name in registry.layers.get_all() if name.startswith("snnlayers.")}
    assert registered == {entry.name for entry in ENTRIES.values()}
    assert CASES.keys() == ENTRIES.keys()
    assert all(entry.load() is getattr(snn, name) for name, entry in ENTRIES.items())


@pytest.mark.parametrize("name", ENTRIES)
def test_every_route_gives_what_a_plain_call_does(name, tmp_path):
    x = plain.spikes(*CASES[name][1], rate=0.5)
    model = build(name).initialize(X=x)
    y, backprop = model.begin_update(x)
    backprop(plain.noise(*y.shape))
    model.finish_update(Adam(0.02))
    expected, y = a_pass(model, model.begin_update, x), seeded(model.predict, x)

    for twin in (snn.jit(model), snn.data_parallel(model), snn.model_parallel(model)):
        plain.assert_all_close(a_pass(model, twin.begin_update, x), expected)
    in_fit = a_pass(model, for_training_loop(model).begin_update, x)
    plain.assert_all_close([in_fit[0], *in_fit[2:]], [expected[0], *expected[2:]])
    streamed = a_pass(model, snn.Stream(model).begin_update, x)
    if name != "PadTime":  # a stream has no end to add to
        plain.assert_all_close(streamed, expected)

    copies = [build(name).from_bytes(model.to_bytes()), model.copy()]
    if name not in HOLD_CODE:
        snn.save(model, tmp_path)
        copies.append(snn.load(tmp_path))
    params, apply = seeded(snn.to_jax, model)
    outputs = [jax.jit(apply)(params, x), seeded(snn.record, model, x).output]
    outputs += [seeded(copy.predict, x) for copy in copies]
    plain.assert_all_close(outputs, [y] * len(outputs))

    if x.ndim > 2 and y.ndim > 2:
        stream, run, (first, second) = (
            snn.Stream(model),
            jax.jit(apply.run_chunk),
            np.split(x, 2, 1),
        )
        begun = run(params, None, first)
        carried = [begun.y, run(params, begun.state, second).y]
        chunks = [stream(first), stream(second)], carried
        plain.assert_all_close(
            [np.concatenate(parts, 1) for parts in chunks], [y[:, : x.shape[1]]] * 2
        )
