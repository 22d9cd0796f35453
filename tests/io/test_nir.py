import io
from pathlib import Path

import nir
import numpy as np
import plain
import pytest
from nir_models import EXPORTS, build
from thinc.api import Linear, Relu, chain, residual

import snnlayers as snn
from snnlayers import IF, LI, LIF, Readout, SpikingLayer, from_nir, to_nir


@pytest.fixture
def published(material):
    def read(name):
        path = material / "reference/nir" / name
        return nir.read(path, type_check=False) if path.suffix == ".nir" else np.load(path)

    return read


@pytest.mark.parametrize("method", ["exact", "euler"])
def test_the_papers_lif(published, method):
    x = published("lif_traces.npz")["norse"][None, :, :1]
    spikes = from_nir(published("lif_norse.nir"), dt=0.1, method=method).predict(x)
    assert np.flatnonzero(spikes).tolist() == [460, 510, 710, 760]
    assert from_nir(published("lif_rockpool.nir"), dt=0.1, method=method).predict(x).any()


def test_the_papers_braille_networks(published, backend):
    sample = published("braille_sample0.npz")
    zero = from_nir(published("braille_noDelay_bias_zero.nir"), dt=0.1, method="euler")
    graph = published("braille_noDelay_noBias_subtract.nir")
    subtract = from_nir(graph, dt=0.1, method="euler", reset="subtract")
    x = sample["input"][None]
    hidden = [snn.find_layer(model, "lif1.lif").predict(x)[0] for model in (zero, subtract)]
    np.testing.assert_array_equal(hidden[0], sample["snntorch_bias_zero"])
    np.testing.assert_array_equal(hidden[1][:-1], sample["spyx_noBias_subtract"][1:])
    assert [model.predict(x)[0].sum(axis=0).argmax() for model in (zero, subtract)] == [1, 1]


@pytest.mark.parametrize(("reset", "right"), [("zero", 100), ("subtract", 97)])
def test_the_papers_cnn(published, material, reset, right):
    digits = dict(np.load(material / "data/nmnist_test.npz"))
    columns = {
        name[0]: np.split(digits[name], digits["offsets"][1:-1]) for name in ("t_us", *"xyp")
    }
    events = [
        {k: v[i] for k, v in columns.items()} | {"t": t - t.min()}
        for i, t in enumerate(columns["t"])
    ]
    frames = snn.data.bin_events(events, (34, 34, 2))[:, :300]
    model = from_nir(published("cnn_sinabs.nir"), dt=1, reset=reset)
    assert snn.evaluate(model, (frames, digits["labels"]), batch_size=10) == right / 100


def test_a_leak_above_the_threshold_fires_at_the_closed_forms_period(published):
    model = from_nir(published("two_lif_neurons.nir"), dt=0.01)
    times = np.flatnonzero(model.layers[0].predict(np.zeros((1, 4000, 1)))) * 0.01
    np.testing.assert_allclose(np.diff(times), 10 * np.log(1.2 / 0.2), atol=0.02)


def zero(**settings):
    return LIF(reset="zero", **settings)


MODELS = {
    "delays": lambda: SpikingLayer(
        6, neuron=zero(tau_mem=np.arange(3, 9)), max_delay=4, normalize=True
    ),
    "feedback": lambda: SpikingLayer(6, neuron=zero(tau_syn=2), recurrent_delay=(1, 5), dt=0.5),
    "axons": lambda: SpikingLayer(6, neuron=IF(), max_delay=4, per="axon", recurrent=True),
    "apart": lambda: chain(
        snn.with_time(Linear(4)), LI(tau_syn=3), zero(), snn.DelayedSynapse(3, max_delay=2)
    ),
    "quantised": lambda: snn.transform_weights(SpikingLayer(6, normalize=True), snn.Quantize(3)),
    "readout": lambda: chain(SpikingLayer(6), Readout(3, max_delay=2)),
    "images": lambda: chain(
        snn.Conv2d(3, stride=2, padding=1),
        zero(threshold=0.7),
        snn.AvgPool2d(2),
        snn.Flatten(),
        SpikingLayer(4),
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_export_then_import_reproduces_the_output(name, tmp_path):
    shape = (2, 8, 8) if name == "images" else (5,)
    x = plain.spikes(4, 40, *shape)
    model = MODELS[name]().initialize(X=x)
    nir.write(tmp_path / "a.nir", to_nir(model, input_shape=shape, subtract_as_metadata=True))
    again = from_nir(nir.read(tmp_path / "a.nir"), dt=0.5 if name == "feedback" else 1)
    snn.save(again, tmp_path / "saved")
    assert model.predict(x).any()
    np.testing.assert_allclose(snn.load(tmp_path / "saved").predict(x), model.predict(x), atol=1e-5)


def test_an_export_follows_nirs_own_equations():
    """Integrated in fine steps, with each input held for a step."""
    x = plain.spikes(1, 30, 1, rate=0.5)
    layer = plain.with_values(
        SpikingLayer(1, 1, neuron=LI(tau_mem=4), max_delay=3), W=0.7, delay=2.6
    )
    nodes = {type(node).__name__: node for node in to_nir(layer).nodes.values()}
    assert nodes["Delay"].delay.tolist() == [0.003]
    v, voltages, cell = 0.0, [], nodes["LI"]
    for drive in np.pad(x.ravel(), (3, 0))[:30] * nodes["Affine"].weight.item():
        for _ in range(1000):
            v += 1e-6 / cell.tau.item() * (cell.r.item() * drive - v)
        voltages.append(v)
    np.testing.assert_allclose(layer.predict(x).ravel(), voltages, rtol=1e-3)


@pytest.mark.parametrize("dt", [1, 0.1])
def test_time_constants_are_seconds_for_every_neuron(dt, tmp_path):
    layer = snn.benchmark(SpikingLayer(13, 2, neuron=zero(tau_mem=20), dt=dt).initialize(), "a/b")
    nir.write(tmp_path / "a.nir", to_nir(layer))
    assert nir.read(tmp_path / "a.nir").nodes["a_b"].tau.tolist() == [0.02] * 13


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: SpikingLayer(2, 2), "reset by subtraction.*subtract_as_metadata=True"),
        (lambda: SpikingLayer(2, 2, neuron=zero(refractory=2)), "refractory"),
        (lambda: SpikingLayer(2, 2, neuron=snn.ALIF()), "AdaptiveThreshold"),
        (lambda: SpikingLayer(2, 2, neuron=zero(), max_delay=2, queue=1), "queue=1"),
        (lambda: snn.with_time(Relu(2, 2)), "'relu' cannot go to NIR"),
        (lambda: residual(SpikingLayer(2, 2)), "'residual' cannot go"),
    ],
)
def test_what_nir_cannot_express_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        to_nir(make().initialize(X=plain.spikes(2, 9, 2)), input_shape=2)


def test_what_cannot_be_run_is_refused_and_subgraphs_are_not():
    one = np.ones(1)
    cell = nir.LIF(tau=one / 100, r=20 * one, v_leak=0 * one, v_threshold=one)
    nested = nir.NIRGraph.from_list(nir.Delay(one / 500), nir.NIRGraph.from_list(cell))
    assert from_nir(nested, dt=1).predict(np.eye(1, 4)[..., None]).ravel().tolist() == [0, 0, 1, 0]
    with pytest.raises(
        ValueError, match=r"'delay' .Delay. cannot be run: its delays are not whole"
    ):
        from_nir(nested, dt=0.3)
    with pytest.raises(ValueError, match=r"'threshold' .Threshold. cannot be run"):
        from_nir(nir.NIRGraph.from_list(nir.Threshold(one)), dt=1)
    skip = nir.NIRGraph.from_list(cell)
    skip.edges.append(("input", "output"))
    with pytest.raises(ValueError, match="only chains"):
        from_nir(skip, dt=1)


@pytest.fixture(scope="module")
def peers():
    return dict(np.load(Path(__file__).parents[1] / "fixtures/nir_peers.npz"))


@pytest.mark.parametrize(("target", "name"), [case for case in EXPORTS if case[0] != "nir"])
def test_other_tools_gave_our_spikes(peers, target, name):
    x = peers["frames" if name == "images" else "sequence"]
    model, theirs = build(target, name, x), peers[f"to {target} {name}"]
    assert theirs.sum() > 10
    np.testing.assert_array_equal(model.predict(x), theirs)
    graph = to_nir(model, target=target, input_shape=x.shape[2:])
    np.testing.assert_array_equal(from_nir(graph).predict(x), theirs)
    # The graph is still the one that the tool was given.
    then = nir.read(io.BytesIO(peers[f"file to {target} {name}"].tobytes()))
    assert sorted(graph.edges) == sorted(then.edges)
    for key, node in graph.nodes.items():
        for field, value in vars(node).items():
            if isinstance(value, np.ndarray):
                np.testing.assert_allclose(value, getattr(then.nodes[key], field), rtol=2e-7)


def test_norse_fired_about_as_we_do_on_the_default_export(peers):
    ours = build("nir", "lif", peers["sequence"]).predict(peers["sequence"])
    assert peers["to nir lif"].sum() == pytest.approx(ours.sum(), rel=0.1)


def export_of(peers, name, tmp_path):
    (tmp_path / "a.nir").write_bytes(peers[f"file {name}"].tobytes())
    return tmp_path / "a.nir"


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("norse lif", {"dt": 1}),
        ("norse fine", {"dt": 0.5}),
        ("norse cuba", {"dt": 1}),
        *[
            (f"snntorch {cell} {reset}", {"dt": 2, "reset": reset})
            for cell in ("lif", "cuba", "feedback")
            for reset in ("zero", "subtract", "delayed", "zero_delayed")
            if (cell, reset) != ("feedback", "subtract")
        ],
        ("sinabs lif", {"dt": 1}),
        ("sinabs if", {"dt": 10}),
    ],
)
def test_we_give_other_tools_spikes(peers, name, options, tmp_path, backend):
    model = from_nir(export_of(peers, name, tmp_path), source=name.split()[0], **options)
    assert peers[f"from {name}"].sum() > 10
    np.testing.assert_array_equal(model.predict(peers["sequence"]), peers[f"from {name}"])


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("norse lif", {"dt": 1}, 'longest time constant is 0.005 ms.*source="norse"'),
        ("snntorch lif zero", {"dt": 1}, "scaled for snnTorch's fixed step"),
        ("snntorch lif zero", {"dt": 1e-4}, "is in ms.*give dt=0.1"),
        ("snntorch lif zero", {"dt": 1, "source": "snntorch"}, "does not export its reset"),
        ("snntorch lif zero", {}, "needs dt"),
    ],
)
def test_a_graph_that_would_be_misread_is_refused(peers, name, options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        from_nir(export_of(peers, name, tmp_path), **options)


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("norse", {"max_delay": 3}, "cannot go to Norse, which has no delays"),
        ("snntorch", {"max_delay": 3, "per": "axon"}, "snnTorch, which has no delays"),
        ("snntorch", {"recurrent": True}, "no feedback"),
        ("norse", {"neuron": LI()}, "no leaky integrator"),
        ("norse", {"neuron": LIF()}, 'Train with reset="zero"$'),
        ("sinabs", {}, 'Train with reset="multiple"'),
    ],
)
def test_what_a_target_cannot_run_is_refused(target, options, message):
    layer = SpikingLayer(4, 4, **{"neuron": zero()} | options).initialize()
    with pytest.raises(ValueError, match=message):
        to_nir(layer, target=target)


def test_sinabs_has_no_synaptic_current():
    layer = SpikingLayer(4, 4, neuron=LIF(reset="multiple", tau_syn=2)).initialize()
    with pytest.raises(ValueError, match="no synaptic current"):
        to_nir(layer, target="sinabs")


def test_the_default_export_fires_by_nirs_own_equations_at_a_tie_too():
    layer = plain.with_values(SpikingLayer(1, 1, neuron=zero(tau_mem=4)), W=1)
    x, nodes = np.float32([1, 0, 0.6, 0.6, 0.3, 0.9, 0, 0.99]), to_nir(layer).nodes
    cell, v, spikes = nodes["SpikingLayer"], 0.0, []
    for drive in x * nodes["SpikingLayer.synapses"].weight.item() * cell.r.item():
        v = drive + (v - drive) * np.exp(-1e-3 / cell.tau.item())
        spikes.append(v > cell.v_threshold.item())
        v *= not spikes[-1]
    assert spikes == layer.predict(x[None, :, None]).ravel().tolist() == [1, 0, 0, 1, 0, 1, 0, 0]
    again = from_nir(to_nir(layer))
    assert snn.get_value(again, "W") == snn.get_value(again, "threshold") == 1


def test_one_value_may_stand_for_a_whole_population(published):
    graph, x = published("braille_flattened.nir"), 30 * published("braille_sample0.npz")["input"]
    spikes = from_nir(graph, dt=1000, method="euler").layers[0].predict(x[None])
    for name, width in (("lif1", 38), ("lif2", 7)):
        fields = {k: v for k, v in vars(graph.nodes[name]).items() if isinstance(v, np.floating)}
        graph.nodes[name] = nir.CubaLIF(**{k: np.full(width, v) for k, v in fields.items()})
    assert spikes.any()
    spelt_out = from_nir(graph, dt=1000, method="euler").layers[0]
    np.testing.assert_array_equal(spikes, spelt_out.predict(x[None]))
    assert from_nir(published("braille_flattened.nir"), dt=0.1).predict(x[None]).shape[2] == 7
