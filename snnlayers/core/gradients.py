"""Functions that leave a value as it is, and act on its derivative."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero


@jax.custom_jvp
def tangent_of(x: Array) -> Array:
    """Zeros with the derivative of `x`."""
    return jnp.zeros_like(x)


tangent_of.defjvps(lambda tangent, *_: tangent)


def straight_through(transform: Callable[[Array], Array], x: Array) -> Array:
    """`transform(x)`, with the derivative of `x` itself."""
    return transform(jax.lax.stop_gradient(jnp.asarray(x))) + tangent_of(x)


def is_live(tangent: Array | SymbolicZero) -> bool:
    """Whether a tangent may be other than zero."""
    return not isinstance(tangent, SymbolicZero)


@jax.custom_vjp
def adding_to_loss(y: Array, penalty: Array) -> Array:
    """`y`, whose backward pass is that of a loss on `y` plus `penalty`."""
    return y


adding_to_loss.defvjp(
    lambda y, penalty: (y, penalty), lambda penalty, dy: (dy, jnp.ones_like(penalty))
)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def refusing_derivatives(message: str, values: Any) -> Any:
    """`values`, which raise `message` if they are differentiated."""
    return values


@refusing_derivatives.defjvp
def _refuse(message: str, primals: tuple, tangents: tuple) -> tuple:
    raise ValueError(message)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def with_effect(effect: Callable[..., Array], y: Array, cause: Array, operands: Any) -> Array:
    """`y`, whose tangent gains `effect(tangent of cause, operands)`. Only derivatives run that."""
    return y


@partial(with_effect.defjvp, symbolic_zeros=True)
def _add_effect(effect: Callable[..., Array], primals: tuple, tangents: tuple) -> tuple:
    (y, _, operands), (dy, d_cause, _) = primals, tangents
    if is_live(d_cause):
        change = effect(d_cause, jax.lax.stop_gradient(operands)).astype(y.dtype)
        dy = dy + change if is_live(dy) else change
    return with_effect(effect, *primals), dy
