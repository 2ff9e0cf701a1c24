"""Tell which arguments of a function are its weights, where neither a name nor a module says so."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from onnxflops_converters.jax.program import Body, Value, may_be_weights

_WEIGHT_NAME = re.compile(r"(?i)(\w+_)?(param(eter)?s?|weights?|theta|kernels?|bias(es)?|model)\d*|w(\d*|_\w+|[kqvo])")
_BIAS_NAME = re.compile(r"b(\d*|_\w+)")
_DATA_NAME = re.compile(r"(?i)(\w+_)?(batch|cache|carry|data|features|inputs?|x)s?")
_FURTHER_WEIGHTS_NAME = re.compile(r"(?i)adapter|frozen|lora|trainable")
_PRODUCT = "a product"  # stands among the sources of all that follows one


def weight_arguments(
    body: Body, inputs: Mapping[Value, str], containers: Sequence[str], has_weights: bool
) -> list[str]:
    """`inputs` gives each input's argument, in order. One is taken for weights if a product uses it as such.

    A pytree needs no more than that. A bare array needs a weight's name too, since `x @ y` may be two activations.
    Where the function `has_weights` already, a pytree needs a name such as `lora`: others may be graphs or caches.
    """
    arguments = list(dict.fromkeys(inputs.values()))
    candidates = [
        x for x in arguments if _WEIGHT_NAME.fullmatch(x) or (x in containers and not _DATA_NAME.fullmatch(x))
    ]
    if has_weights:
        candidates = [x for x in candidates if x in containers and _FURTHER_WEIGHTS_NAME.search(x)]
    found: set[str] = set()
    _follow(body, {value: frozenset([name]) for value, name in inputs.items()}, candidates, found)
    if found.difference(containers):  # then the biases come one by one too
        found.update(name for name in arguments if _BIAS_NAME.fullmatch(name) or "bias" in name)
    floats = {name for value, name in inputs.items() if may_be_weights(value.dtype)}
    chosen = [name for name in arguments if name in found & floats]
    return chosen if len(chosen) < len(arguments) else []


def _follow(body: Body, sources: dict[Value, frozenset[str]], candidates: Sequence[str], found: set[str]) -> None:
    nothing = frozenset[str]()
    for equation in body.equations:
        operands = [sources.get(value, nothing) for value in equation.inputs]
        joined = nothing.union(*operands)
        for inner in equation.bodies:
            # A body's own inputs are the last of the equation's: the states, and the slices or shards.
            sources.update(zip(reversed(inner.inputs), reversed(operands), strict=False))
            _follow(inner, sources, candidates, found)
        is_product = equation.name in ("conv_general_dilated", "ragged_dot_general", "dot_general", "scaled_dot")
        if is_product or equation.name == "gather":
            alone = [name for name in candidates if frozenset([name]) in operands[: 1 + is_product]]
            if alone and joined != frozenset(alone[:1]):
                found.add(min(alone, key=lambda name: not _WEIGHT_NAME.fullmatch(name)))
            elif alone and all(operands) and _WEIGHT_NAME.fullmatch(alone[0]):
                is_product = False  # the factors of a low-rank update make a weight again
        sources.update(
            dict.fromkeys(equation.outputs, joined | {_PRODUCT} if is_product or equation.bodies else joined)
        )
