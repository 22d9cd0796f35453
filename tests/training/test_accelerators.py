"""What can be checked of an accelerator without one: the programs that are lowered for it."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import plain
import pytest
from thinc.api import Adam, NumpyOps, chain

import snnlayers as snn
from snnlayers.core.synapses import delivery
from snnlayers.training.steps import compiled, program

N_STEPS = 20
LAYERS = {
    "dense": {},
    "feedback": {"recurrent": True},
    "short delays": {"max_delay": 4},
    "delays": {"max_delay": 24},
    "very long delays": {"max_delay": 500},
    "axon delays": {"max_delay": 24, "per": "axon"},
    "feedback delays": {"recurrent_delay": (1, 8)},
    "long feedback delays": {"recurrent_delay": (70, 200)},
    "queues": {"max_delay": 4, "recurrent_delay": (1, 4), "queue": 2},
    "segments": {"max_delay": 24, "checkpoint": True, "normalize": True},
}


def loops_in(module):
    """For each nest of loops, the product of their lengths."""
    functions = {op.attributes["sym_name"].value: op for op in module.body.operations}

    def length(loop):
        condition = list(loop.regions[0].blocks[0].operations)
        return max(int(n) for op in condition for n in re.findall(r"dense<(\d+)>", str(op)))

    def nests(op):
        if op.operation.name == "func.call":
            return nests(functions[op.attributes["callee"].value])
        inner = [
            n for region in op.regions for block in region for child in block for n in nests(child)
        ]
        return (
            [length(op) * n for n in inner or [1]]
            if op.operation.name == "stablehlo.while"
            else inner
        )

    return nests(functions["main"])


def lowered_for(platform, options, batch=8):
    params, apply = snn.to_jax(
        snn.SpikingLayer(100, 90, **options).initialize(X=plain.spikes(1, 2, 90))
    )
    gradient = jax.grad(lambda params, x: apply(params, x, key=jax.random.key(0)).sum(), (0, 1))
    traced = jax.jit(gradient).trace(params, jnp.zeros((batch, N_STEPS, 90)))
    return traced.lower(lowering_platforms=(platform,)).compiler_ir()


@pytest.mark.parametrize("name", LAYERS)
def test_no_layer_has_more_sequential_iterations_than_steps(name):
    batch = 1 if name == "long feedback delays" else 8
    assert 0 < max(loops_in(lowered_for("cuda", LAYERS[name], batch))) <= N_STEPS


def test_the_count_does_see_the_loops_that_suit_a_cpu():
    assert max(loops_in(lowered_for("cpu", LAYERS["delays"]))) == 90
    assert max(loops_in(lowered_for("cpu", LAYERS["feedback delays"], 32))) > N_STEPS


@pytest.mark.parametrize(
    "options", [LAYERS[name] for name in ("delays", "very long delays", "feedback delays")]
)
def test_the_accelerators_forms_give_the_same_results(options, monkeypatch):
    x, results = plain.spikes(3, N_STEPS, 5, rate=0.4), []
    layer = snn.SpikingLayer(4, neuron=snn.LI(), **options).initialize(X=x)
    snn.set_value(
        layer,
        *(
            ("delay", np.random.uniform(0, 15, (4, 5)))
            if "max_delay" in options
            else ("W_rec", 0.05)
        ),
    )
    params, apply = snn.to_jax(layer)
    for _ in range(2):
        jax.clear_caches()
        results.append(
            jax.tree.leaves(
                jax.value_and_grad(lambda *a: (apply(*a) ** 2).sum(), (0, 1))(params, x)
            )
        )
        monkeypatch.setattr(
            jax.lax, "platform_dependent", lambda *args, cpu, default: default(*args)
        )
    plain.assert_all_close(*results)
    assert delivery._LONGEST_CONVOLVED < 24 < delivery._LONGEST_CONVOLVED_IN_PARALLEL < 500


def test_a_step_moves_only_its_batch_in_and_its_figures_out(monkeypatch):
    x, labels, seen = plain.spikes(8, N_STEPS, 30), np.arange(8) % 3, []
    hidden = snn.SpikingLayer(40, max_delay=24, normalize=True, mask=np.tri(40, 30))
    trainer = snn.Trainer(chain(hidden, snn.Readout(3)), Adam(0.01))
    find = compiled.compiled_step

    def spy(plan, is_many, *arguments):
        seen.append((plan, arguments))
        return find(plan, is_many, *arguments)

    monkeypatch.setattr(compiled, "compiled_step", spy)
    with snn.use_backend("core"):
        trainer.step(x, labels)
        monkeypatch.setattr(
            "snnlayers.training.steps.residence.write_param", None
        )  # none comes back
        monkeypatch.setattr(
            "snnlayers.training.steps.residence.aligned_copy", None
        )  # or goes there
        trainer.step(x, labels)
    plan, (others, carried, batch) = seen[-1]
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves((others, carried)))
    assert sum(leaf.size for leaf in jax.tree.leaves(batch)) < x.size + len(labels) + 100

    step = jax.jit(lambda *given: program.one_step(plan, *given)[:2])
    lowered = step.trace(others, carried, batch).lower(lowering_platforms=("cuda",))
    after, outcome = lowered.out_info
    assert not re.search(r"custom_call|infeed|outfeed|stablehlo\.(send|recv)", lowered.as_text())
    assert jax.tree.map(np.shape, after) == jax.tree.map(np.shape, carried)
    assert outcome.outputs is None and outcome.figures.shape == (1 + len(plan.slots),)


def test_thincs_gpu_and_the_kernels_on_a_gpu_host_are_refused_by_name(monkeypatch):
    array = type("ndarray", (), {"__module__": "cupy"})()
    with pytest.raises(TypeError, match=r"CuPy array.*leave out Thinc's require_gpu"):
        snn.LIF().predict(array)
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="Thinc is set to a GPU"):
        patch.setattr("thinc.model.get_current_ops", lambda: NumpyOps(device_type="gpu"))
        snn.LIF()
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    with pytest.raises(ValueError, match=r"JAX runs on a GPU here.*JAX_PLATFORMS=cpu"):
        snn.use_backend("kernels")
