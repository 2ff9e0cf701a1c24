"""How a model is called: from example inputs, or from its signature and the user's shapes."""

from __future__ import annotations

import inspect
import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import numpy as np

from onnxflops_converters.common.inputs import DeclaredInput, InputRequest, pin_inputs
from onnxflops_converters.jax.holders import (
    Holder,
    dtype_of,
    is_array,
    is_holder,
    is_optimizer_state,
    path_of,
    take_apart,
)
from onnxflops_converters.jax.program import Stored, is_key
from onnxflops_ir.builder import Namespace
from onnxflops_ir.errors import ModelError
from onnxflops_ir.network import Input

_PARAMETER_NAMES = ("params", "variables")
_INTEGER_NAME = re.compile(r"(.*_)?(ids|tokens)")
_Parameter = inspect.Parameter


@dataclass(frozen=True)
class _Input:
    name: str


@dataclass(frozen=True)
class Arguments:
    tree: Any  # of the arguments by name, in order
    leaves: list[Any]  # each an `_Input`, a `Holder`, or what is passed as it is
    positional: int  # this many of the arguments are passed by position
    inputs: tuple[Input, ...]
    notes: tuple[str, ...]
    examples: Mapping[str, Any] = field(default_factory=dict)  # the user's arrays, where they have the size asked for
    weights_as_inputs: Mapping[str, Stored] = field(default_factory=dict)  # where there are no other inputs

    @property
    def holders(self) -> list[Holder]:
        return [leaf for leaf in self.leaves if isinstance(leaf, Holder)]

    def bind(self, inputs: Mapping[str, Any], held: Sequence[Any] | None) -> tuple[list[Any], dict[str, Any]]:
        """`held` has a copy of each holder."""
        copies = iter(held or ())
        leaves = [
            inputs[leaf.name] if isinstance(leaf, _Input) else next(copies) if isinstance(leaf, Holder) else leaf
            for leaf in self.leaves
        ]
        named = [item for argument in self.tree.unflatten(leaves) for item in argument.items()]
        return [value for _, value in named[: self.positional]], dict(named[self.positional :])


def parameters_of(function: Any) -> dict[str, _Parameter]:
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:  # compiled code without a signature
        return {}
    variadic = (_Parameter.VAR_POSITIONAL, _Parameter.VAR_KEYWORD)
    return {name: item for name, item in parameters.items() if item.kind not in variadic}


def call_from_examples(
    parameters: Mapping[str, _Parameter], request: InputRequest, examples: Any, weights: Collection[str] = ()
) -> Arguments:
    """`weights` are further arguments that hold parameters."""
    if isinstance(examples, Mapping) and (not parameters or not parameters.keys().isdisjoint(examples)):
        arguments, positional = dict(examples), 0
    else:
        values = examples if type(examples) in (tuple, list) else [examples]
        arguments, positional = dict(zip(_positional_names(parameters), values, strict=False)), len(values)
    listed = [{name: value} for name, value in arguments.items()]  # JAX would sort the keys of one dict
    states = {keys[1:] for keys, x in jax.tree.leaves_with_path(listed, is_optimizer_state) if is_optimizer_state(x)}
    holds_weights = partial(_holds_weights, {*_PARAMETER_NAMES, *weights}, states)
    found, tree = jax.tree.flatten_with_path(listed, lambda keys, item: holds_weights(keys[1:], item), True)
    held = [(keys, leaf) for (_, *keys), leaf in found if holds_weights(keys, leaf)]
    as_inputs: list[Stored] = []
    if sum(is_array(leaf) for _, leaf in found) == sum(is_array(leaf) for _, leaf in held):  # it works on weights alone
        as_inputs = [item for keys, leaf in held for item in take_apart(leaf, path_of(keys)).stored]
        found, tree = jax.tree.flatten_with_path(listed)
    names, leaves, arrays = Namespace(), [], {}
    for (_, *keys), leaf in found:
        if not is_array(leaf) and hasattr(leaf, "shape") and hasattr(leaf, "dtype"):
            raise ModelError(
                f"The example '{'.'.join(path_of(keys))}' is a {type(leaf).__name__}, which JAX cannot take. "
                "A function is counted as one of JAX or PyTorch; for TensorFlow, give a Keras model or a tf.function."
            )
        if is_array(leaf) and is_key(leaf.dtype):
            leaf = jax.random.split(jax.random.key(0), leaf.shape) if isinstance(leaf, jax.ShapeDtypeStruct) else leaf
        elif holds_weights(keys, leaf) and not as_inputs:
            leaf = take_apart(leaf, path_of(keys))
        elif is_array(leaf):
            arrays[name := names.unique(".".join(path_of(keys)))] = leaf
            leaf = _Input(name)
        leaves.append(leaf)
    pinned = pin_inputs([DeclaredInput(name, x.shape, dtype_of(x).name) for name, x in arrays.items()], request)
    used = {
        item.name: arrays[item.name]
        for item in pinned.inputs
        if item.data is None and item.value is None and not item.resized
        if not isinstance(arrays[item.name], jax.ShapeDtypeStruct)
    }
    # The model is traced anew, so no old size is left in the graph.
    inputs = tuple(replace(item, resized=False) for item in pinned.inputs)
    return Arguments(tree, leaves, positional, inputs, pinned.notes, used, _by_input(as_inputs, arrays))


def _by_input(stored: Sequence[Stored], inputs: Mapping[str, Any]) -> dict[str, Stored]:
    """The name of an input may go on into the box that holds its array."""
    unboxed = {name.rpartition(".")[0]: name for name in inputs} | {name: name for name in inputs}
    return {unboxed.get(item.name.replace("/", "."), item.name): item for item in stored}


def _holds_weights(names: Collection[str], states: Collection[Any], keys: Sequence[Any], item: Any) -> bool:
    """A module, an argument that is named so, or such a field of a training state, unless under a path in `states`."""
    if any(tuple(keys[:end]) in states for end in range(len(keys))):
        return False
    is_named = len(keys) == 1 or (len(keys) == 2 and isinstance(keys[1], jax.tree_util.GetAttrKey))
    return is_holder(item) or (is_named and path_of(keys)[-1] in names)


def call_from_signature(parameters: Mapping[str, _Parameter], request: InputRequest) -> Arguments:
    """The inputs are the required arguments, those that the user named, and as many others as there are shapes."""
    named = [name for name in request.names if name != "arr_0"]
    if parameters and not request.shared and (unknown := [name for name in named if name not in parameters]):
        raise ModelError(f"The model has no input '{unknown[0]}'. It takes: {', '.join(parameters)}.")
    chosen = [name for name, item in parameters.items() if name in named or item.default is _Parameter.empty]
    chosen += [] if parameters else named
    if weights := [name for name in chosen if name in _PARAMETER_NAMES]:
        raise ModelError(
            f"The model takes '{weights[0]}', which a shape cannot describe. Give example_inputs, or as FILE.py:NAME "
            "a function that returns (model, example_inputs)."
        )
    unnamed = sum(shape.name is None for shape in request.shapes)
    missing = max(unnamed - len(set(chosen) - set(named)), not chosen)
    chosen += itertools.islice((name for name in _positional_names(parameters) if name not in chosen), missing)
    names = [name for name in parameters if name in chosen] + [name for name in chosen if name not in parameters]
    pinned = pin_inputs([DeclaredInput(name, None, None) for name in names], request)
    typed = {shape.dtype for shape in request.shapes}
    leaves, inputs = [], []
    for item in pinned.inputs:
        given = np.asarray(request.values[item.name]) if item.name in request.values else None
        if given is not None and not item.shape:  # a setting, which Python may branch on
            leaves.append(given.item())
            continue
        dtype = item.dtype
        if dtype not in typed and item.data is None:
            dtype = given.dtype.name if given is not None else "int32" if _INTEGER_NAME.fullmatch(item.name) else dtype
        if dtype == "string":
            raise ModelError(f"JAX has no arrays of text. Give '{item.name}' another type.")
        dtype = jax.dtypes.canonicalize_dtype(dtype).name
        value, data = (None if array is None else array.astype(dtype) for array in (item.value, item.data))
        inputs.append(replace(item, dtype=dtype, value=value, data=data, resized=False))
        leaves.append(_Input(item.name))
    pairs = zip(names, _positional_names(parameters), strict=False)
    positional = len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))
    return Arguments(jax.tree.structure([{name: 0} for name in names]), leaves, positional, tuple(inputs), pinned.notes)


def _positional_names(parameters: Mapping[str, _Parameter]) -> Iterator[str]:
    names = [name for name, item in parameters.items() if item.kind <= _Parameter.POSITIONAL_OR_KEYWORD]
    return itertools.chain(names, (f"input_{index}" for index in itertools.count(len(names))))
