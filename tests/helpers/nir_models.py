"""The models that other tools' importers were given. See fixtures/make_nir_peers.py."""

import numpy as np
from thinc.api import chain

import snnlayers as snn
from snnlayers import IF, LIF, SpikingLayer

EXPORTS = [
    *[("norse", name) for name in ("lif", "cuba", "if", "ties", "feedback", "deep", "images")],
    *[("snntorch", name) for name in ("lif", "cuba", "if", "ties", "deep", "images")],
    *[("sinabs", name) for name in ("lif", "if", "ties", "deep")],
    ("nir", "lif"),
]


def build(target, name, x):
    """The values are set, and not drawn, so that they outlast changes to initialisation."""
    reset = "multiple" if target == "sinabs" else "zero"
    pool = snn.AvgPool2d if target == "snntorch" else snn.SumPool2d
    varied = {"tau_mem": np.linspace(4, 20, 6), "threshold": np.linspace(0.6, 1.4, 6)}
    model = {
        "lif": lambda: SpikingLayer(6, neuron=LIF(reset=reset, **varied)),
        "cuba": lambda: SpikingLayer(6, neuron=LIF(reset=reset, tau_syn=2, **varied), dt=0.5),
        "if": lambda: SpikingLayer(6, neuron=IF(reset=reset)),
        "ties": lambda: SpikingLayer(6, neuron=LIF(reset=reset, tau_mem=7)),
        "feedback": lambda: SpikingLayer(6, neuron=LIF(reset=reset, tau_syn=2), recurrent=True),
        "deep": lambda: chain(*(SpikingLayer(6, neuron=LIF(reset=reset)) for _ in range(2))),
        "images": lambda: chain(
            *(snn.Conv2d(2), LIF(reset=reset), pool(), snn.Flatten()),
            SpikingLayer(6, neuron=LIF(reset=reset)),
        ),
    }[name]().initialize(X=x)
    random = np.random.RandomState(0)
    for layer in model.walk():
        for key in sorted({"W", "W_rec", "b"} & set(layer.param_names)):
            mean, spread = {"W": (0.1, 0.4), "W_rec": (-0.1, 0.3), "b": (0, 0.02)}[key]
            value = random.normal(mean, spread, layer.get_param(key).shape)
            snn.set_value(layer, key, np.rint(2 * value) if name == "ties" else value)
    return model
