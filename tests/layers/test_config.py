import inspect
from importlib.metadata import entry_points

import plain
import pytest
from thinc.api import Model

import snnlayers

NOT_FACTORIES = ("set_", "load", "find_", "freeze", "unfreeze", "from_", "add_", "transform_")

CONFIG = """
[model]
@layers = "snnlayers.jit.v1"

[model.model]
@layers = "chain.v1"

[model.model.*.hidden]
@layers = "snnlayers.benchmark.v1"
name = "hidden"

[model.model.*.hidden.layer]
@layers = "snnlayers.SpikingLayer.v1"
nO = 6
recurrent_delay = [1, 4]
queue = 2

[model.model.*.hidden.layer.neuron]
@layers = "snnlayers.LIF.v1"
tau_syn = 2
learn = ["tau_mem"]
surrogate = "arctan"

[model.model.*.out]
@layers = "snnlayers.Readout.v1"
nO = 3
"""

BUILD = """
import sys, numpy as np
from thinc.api import Config, registry
assert "jax" not in sys.modules
X = np.ones((2, 9, 4), "float32")
print(registry.resolve(Config().from_str(sys.argv[1]))["model"].initialize(X=X).predict(X).shape)
"""

TAG = """
import spacy
from spacy.training import Example
spacy.util.fix_random_seed(0)
embed = {"@architectures": "spacy.MultiHashEmbed.v2", "width": 32, "attrs": ["ORTH"], "rows": [99]}
encode = {"@layers": "snnlayers.SpikingLayer.v1", "nO": 32, "nI": 32, "max_delay": 2}
tok2vec = {"@architectures": "spacy.Tok2Vec.v2", "encode": encode}
tok2vec["embed"] = embed | {"include_static_vectors": False}
nlp = spacy.blank("en")
nlp.add_pipe("tagger", config={"model": {"@architectures": "spacy.Tagger.v2", "tok2vec": tok2vec}})
tagged = {"we saw the saw": "P V D N", "the duck saw us duck": "D N V P V", "we duck": "P V"}
examples = [Example.from_dict(nlp.make_doc(k), {"tags": v.split()}) for k, v in tagged.items()]
optimizer = nlp.initialize(lambda: examples)
optimizer.learn_rate = 0.01
layer = nlp.get_pipe("tagger").model.get_ref("tok2vec").get_ref("encode")
before = layer.get_param("W").copy()
for _ in range(80):
    nlp.update(examples, sgd=optimizer)
assert (layer.get_param("W") != before).all()
nlp.to_disk("pipeline")
print(spacy.load("pipeline").evaluate(examples)["tag_acc"])
"""


def test_a_config_builds_a_model_with_no_import():
    assert plain.run_python(BUILD, CONFIG).stdout.strip() == "(2, 3)"


def test_every_factory_has_an_entry_point():
    declared = {point.name: point for point in entry_points(group="thinc_layers")}
    public = [(name, getattr(snnlayers, name)) for name in snnlayers.__all__]
    public = [(name, f) for name, f in public if inspect.isfunction(f)]
    for name, factory in public:
        if factory.__annotations__.get("return") is Model and not name.startswith(NOT_FACTORIES):
            assert declared[f"snnlayers.{name}.v1"].load() is factory


def test_a_spiking_layer_trains_inside_a_spacy_pipeline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert float(plain.run_python(TAG).stdout) == pytest.approx(1)
