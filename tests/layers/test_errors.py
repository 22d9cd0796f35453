import numpy as np
import pytest
from thinc.api import Relu

from snnlayers import (
    LI,
    LIF,
    DelayedSynapse,
    Readout,
    Repeat,
    SpikingLayer,
    SuperSpike,
    benchmark,
    fit,
    get_value,
    reduce_time,
    set_value,
)


def ready():
    return SpikingLayer(4, 3, max_delay=5).initialize()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: LIF(tau_mem=0), "tau_mem must be a finite number above 0; got 0"),
        (lambda: LIF(tau_syn=[1, np.nan]), "tau_syn must be .* above 0; got nan"),
        (lambda: LIF(tau_mem=0.01, learn="tau_mem"), "tau_mem must be from 0.2 to 10000 to be"),
        (lambda: LIF(refractory=-1), "refractory must be at least 0 ms; got -1"),
        (lambda: LIF(dt=0), "dt must be a finite number above 0; got 0"),
        (
            lambda: LIF(reset="substract"),
            "reset must be one of 'subtract', 'zero', 'delayed', 'multiple'; got 'substract'",
        ),
        (lambda: LIF(surrogate="fast"), "surrogate must be one of 'superspike'.*got 'fast'"),
        (
            lambda: LIF(learn="tau_syn"),
            "learn must be one of 'tau_mem', 'threshold'; got 'tau_syn'",
        ),
        (lambda: LIF(tau_mem=[1, 2]).predict(np.ones((1, 1, 3))), r"tau_mem .*nO=3.*got \(2,\)"),
        (lambda: SpikingLayer(4, neuron=LIF(tau_mem=[1, 2])), r"tau_mem .*nO=4.*got \(2,\)"),
        (lambda: SuperSpike(-1), "slope must be .* above 0; got -1"),
        (lambda: DelayedSynapse(max_delay=-1), "max_delay must be .* at least 0; got -1"),
        (lambda: DelayedSynapse(max_delay=1, per="cell"), "per must be one of"),
        (lambda: DelayedSynapse(2, 3, max_delay=1, mask=np.ones((3, 2))), "mask .*nO=2, nI=3"),
        (lambda: SpikingLayer(0), "nO must be a whole number of at least 1; got 0"),
        (lambda: SpikingLayer(dropout=1), "dropout must be at least 0 and below 1; got 1"),
        (lambda: SpikingLayer(neuron=Relu()), "neuron must be a neuron layer.*got 'relu'"),
        (lambda: SpikingLayer(neuron=benchmark(LIF())), "neuron must not be timed"),
        (lambda: SpikingLayer().initialize(), "needs nI, or a sample X"),
        (lambda: SpikingLayer().initialize(X=np.full((1, 2), np.nan)), "X must be finite"),
        (lambda: SpikingLayer().predict(np.ones((1, 2))), "call initialize"),
        (lambda: Readout(reduce="avg"), "reduce must be one of .*got 'avg'"),
        (lambda: Readout(nI=3).initialize(), "needs nO, or a sample Y"),
        (lambda: Repeat(2.5), "n_steps must be a whole number .*got 2.5"),
        (lambda: reduce_time("min"), "how must be one of"),
        (lambda: set_value(ready(), "delay", -1), "delay must be from 0 to 5 ms.*got -1"),
        (lambda: set_value(ready(), "W", np.ones(3)), r"W .*\(nO=4, nI=3\); got \(3,\)"),
        (lambda: get_value(ready(), "W_rec"), "name must be one of 'W', 'b', 'delay'"),
        (lambda: get_value(Relu(), "W"), "layer must be one of snnlayers' own layers"),
        (lambda: ready().predict(np.ones((1, 2, 7))), "must have nI=3 features; got 7"),
        (lambda: ready().predict(np.ones(3)), r"must be \(batch, features\) or .*got shape \(3,\)"),
        (lambda: ready().predict([np.ones((2, 3)), np.ones((2, 4))]), "arrays of one width"),
        (lambda: ready()(np.ones((1, 2, 3)), True)[1](np.ones((1, 4))), "the output's shape"),
        (
            lambda: LIF().predict(np.ones((2, 3))),
            r"must be \(batch, time, features\) or .*got shape",
        ),
        (lambda: LI().from_bytes(ready().to_bytes()), "the checkpoint has SpikingLayer"),
    ],
)
def test_a_mistake_is_named_with_its_value_and_what_is_allowed(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


@pytest.mark.parametrize("kind", [complex, str, object])
def test_input_must_be_real_numbers(kind):
    with pytest.raises(TypeError, match="must hold bools, integers or floats"):
        LIF().predict(np.ones((1, 2, 3)).astype(kind))


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (lambda: SpikingLayer(max_delay=25e6), "25,000,000 steps of dt=1"),
        (lambda: SpikingLayer(recurrent_delay=(1, 25), dt=1e-6), "25,000,000 steps"),
        (lambda: SpikingLayer(9, 9000, max_delay=4e6).initialize(), "4,000,000 steps would take"),
        (lambda: SpikingLayer(10**9, 700).initialize(), "would take"),
        (lambda: SpikingLayer(n_steps=10**9).initialize(X=np.ones((64, 3))), "would take"),
        (lambda: Repeat(10**9).predict(np.ones((64, 700))), "would take"),
        (lambda: fit(Readout(), (np.ones((2, 3, 4)), [0, 10**12])), "labels up to"),
    ],
)
def test_what_cannot_fit_is_refused_with_its_size(request_, message):
    with pytest.raises(ValueError, match=message):
        request_()
