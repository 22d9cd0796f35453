"""Any pure JAX function as a Thinc layer."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from thinc.api import Model, registry

from .borrowing import safe_to_keep
from .compiled import Compiled
from .host import Host, as_numbers, check_gradient, free_zeros, is_discrete


@registry.layers("snnlayers.JaxWrapper.v1")
def JaxWrapper(fn: Callable[..., Any], params: Mapping[str, Any] | None = None) -> Model:
    """Run `fn(params, X)` as a layer that trains `params`, a flat dict of arrays.

    Floats reach `fn` as float32. Bools and integers keep their kind and get a zero gradient.

    >>> layer = JaxWrapper(lambda p, X: jnp.tanh(X @ p["W"]), {"W": np.eye(3)})
    """
    if not callable(fn):
        raise TypeError(f"fn must be a function of (params, X); got {fn!r}")
    arrays: dict[str, Any] = {
        name: as_numbers(value, f"params[{name!r}]").astype(np.float32, order="C")
        for name, value in (params or {}).items()
    }
    scalars = [name for name, array in arrays.items() if array.ndim == 0]
    return Model(
        "jax_wrapper",
        forward,
        # Thinc's optimizers cannot update a 0-d array.
        params={name: array.reshape(array.shape or 1) for name, array in arrays.items()},
        attrs={"function": WrappedFunction(fn, scalars)},
    )


class WrappedFunction:
    """The user's function with its compiled code, which copies share and pickles leave out."""

    def __init__(self, fn: Callable[..., Any], scalars: list[str]) -> None:
        def call(params: dict[str, Any], x: Any, _: None) -> tuple[Any, None]:
            return fn(params | {name: params[name][0] for name in scalars}, x), None

        self.arguments = fn, scalars
        self.call, self.compiled = call, Compiled(call)

    def __reduce__(self) -> tuple[Any, ...]:
        return WrappedFunction, self.arguments

    def __deepcopy__(self, memo: Any) -> "WrappedFunction":
        return self


def forward(model: Model, X: Any, is_train: bool) -> tuple[Any, Callable]:
    x = given = as_numbers(X)
    needs_dx = not is_discrete(x)
    if needs_dx:
        x = x.astype(np.float32, copy=False)
    if is_train:
        x = safe_to_keep(x, given)
    params = {name: model.get_param(name) for name in model.param_names}
    y, _, backward = model.attrs["function"].compiled(
        params, x, None, is_train=is_train, needs_dx=needs_dx
    )
    shape = y.shape

    def backprop(dY: Any) -> Host:
        gradients, dx = backward(check_gradient(model.name, np.asarray(dY), shape))
        for name, gradient in gradients.items():
            model.inc_grad(name, gradient)
        return free_zeros(x.shape) if dx is None else dx

    return y, backprop
