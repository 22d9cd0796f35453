"""An elementwise loop over time as one Mosaic GPU kernel, where XLA launches some for each step."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental import pallas
from jax.experimental.pallas import mosaic_gpu

LANES = 128
"""The threads of a block. Each has one neuron of one sample."""
STRIDE = 8
"""The steps that are loaded together, so that their waits for memory overlap."""

Step = Callable[[Any, Any, Any], tuple[Any, Any]]


def sweep(
    step: Step, constants: Any, start: Any, xs: Any, n_outputs: int, reverse: bool = False
) -> tuple[Any, list[Array]]:
    """`jax.lax.scan` of `step(constants, state, x)`, which gives `n_outputs` rows at each step.

    All are trees of float32. Rows hold whole blocks of `LANES`, and `xs` whole `STRIDE`s of rows.
    """
    n_steps, width = jax.tree.leaves(xs)[0].shape
    order = range(STRIDE)[:: -1 if reverse else 1]

    def kernel(given: tuple, end: Any, ys: list) -> None:
        lanes = pallas.ds(jax.lax.axis_index("block") * LANES, LANES)
        layout = mosaic_gpu.Layout.WG_STRIDED((LANES,), vec_size=1)

        def load(refs: Any, *time: Array) -> Any:
            return jax.tree.map(lambda ref: mosaic_gpu.layout_cast(ref[*time, lanes], layout), refs)

        def store(refs: Any, values: Any, *time: Array) -> None:
            for ref, value in zip(*map(jax.tree.leaves, (refs, values)), strict=True):
                ref[*time, lanes] = mosaic_gpu.layout_cast(value, layout)

        def stride(number: Array, state: Any) -> Any:
            first = n_steps - STRIDE * (number + 1) if reverse else STRIDE * number
            for offset, x in [(offset, load(given[2], first + offset)) for offset in order]:
                state, y = step(fixed, state, x)
                store(ys, y, first + offset)
            return jax.tree.map(lambda row: mosaic_gpu.layout_cast(row, layout), state)

        fixed, state = load(given[:2])
        store(end, jax.lax.fori_loop(0, n_steps // STRIDE, stride, state))

    inputs, input_tree = jax.tree.flatten((constants, start, xs))
    row, rows = (jax.ShapeDtypeStruct(shape, jnp.float32) for shape in [(width,), (n_steps, width)])
    outputs, output_tree = jax.tree.flatten(
        (jax.tree.map(lambda _: row, start), [rows] * n_outputs)
    )
    results = mosaic_gpu.kernel(
        lambda *refs: kernel(
            jax.tree.unflatten(input_tree, refs[: len(inputs)]),
            *jax.tree.unflatten(output_tree, refs[len(inputs) :]),
        ),
        out_type=outputs,
        grid=(width // LANES,),
        grid_names=("block",),
        # No thread reads what another wrote.
        compiler_params=mosaic_gpu.CompilerParams(unsafe_no_auto_barriers=True),
    )(*inputs)
    return jax.tree.unflatten(output_tree, results)
