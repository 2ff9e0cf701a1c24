"""Under `training`, let JAX differentiate a model that has a gradient rule or a checkpoint of its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from onnxflops_converters.jax.inlining import JAX_FOLDER
from onnxflops_converters.jax.internals import eval_jaxpr, jaxprs_in_params
from onnxflops_converters.jax.program import is_float
from onnxflops_ir.errors import ModelError


def has_own_gradient(jaxpr: Any) -> bool:
    """The rules of JAX's own functions, such as relu, are ordinary gradients, which the backend prices."""
    for equation in jaxpr.eqns:
        if (name := equation.primitive.name) in ("remat2", "checkpoint"):
            return True
        inner = list(jaxprs_in_params(equation.params))
        if name.startswith(("custom_jvp", "custom_vjp")):
            if JAX_FOLDER not in inner[0].debug_info.func_src_info:
                return True
        elif any(map(has_own_gradient, inner)):
            return True
    return False


def with_gradients(closed: Any, trained: Sequence[bool], results: int) -> Any:
    """The same jaxpr, with the gradients of the weights as further outputs.

    `trained` says which of its constants and inputs are weights, and its first `results` outputs get a gradient.
    """
    if not any(trained):
        raise ModelError(
            "The model has a gradient rule or a checkpoint of its own, and JAX can follow that only to weights that "
            "it is given. Pass them as an argument named `params`."
        )
    count = len(closed.consts)

    def step(*inputs: Any) -> list[Any]:
        given = [*closed.consts, *inputs]

        def forward(weights: list[Any]) -> tuple[list[Any], list[Any]]:
            rest = iter(weights)
            values = [next(rest) if is_weight else x for x, is_weight in zip(given, trained, strict=True)]
            outputs = eval_jaxpr(closed.jaxpr, values[:count], *values[count:])
            return [x for x in outputs[:results] if is_float(x.dtype)], outputs

        weights = [x for x, is_weight in zip(given, trained, strict=True) if is_weight]
        reals, pull_back, outputs = jax.vjp(forward, weights, has_aux=True)
        return [*outputs, *pull_back([jnp.ones_like(x) for x in reals])[0]]

    return jax.make_jaxpr(step)(*(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in closed.in_avals))
