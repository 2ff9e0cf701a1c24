"""Every kind of model as one pure function of what it holds and of its inputs."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache, partial
from math import prod
from typing import Any

import jax

from onnxflops_converters.common.inputs import InputRequest
from onnxflops_converters.jax.arguments import Arguments, call_from_examples, call_from_signature, parameters_of
from onnxflops_converters.jax.holders import Holder, arrays_in, is_array, is_variables, path_of, take_apart
from onnxflops_converters.jax.internals import Tracer
from onnxflops_converters.jax.modules import EQUINOX, LINEN, NNX, is_instance, is_wrapper, submodules
from onnxflops_converters.jax.program import Stored

MOST_WEIGHT_BYTES = 2**31  # that are made, or handed to onnxruntime
# Linen has no evaluation mode, but these names for the argument that stands for it.
_AT_INFERENCE = {"train": False, "training": False, "is_training": False, "deterministic": True}
# Takes a copy of the module or its variables, and the arguments. Returns the result, and the module as it is then.
_Apply = Callable[[Any, Sequence[Any], Mapping[str, Any]], tuple[Any, Any]]


@dataclass(frozen=True)
class Outcome:
    results: dict[str, Any]
    updates: list[Any]  # what the call stored in a module or an optimizer
    replaced: list[bool]  # for each of the model's arrays


@dataclass(frozen=True)
class Model:
    apply: _Apply
    own: Holder | None  # None for a function
    call: Arguments
    notes: tuple[str, ...] = ()
    is_linen: bool = False

    @property
    def holders(self) -> list[Holder]:
        return [*filter(None, [self.own]), *self.call.holders]

    @property
    def stored(self) -> list[Stored]:
        return [item for holder in self.holders for item in holder.stored]

    def run(
        self, arrays: Sequence[Any], inputs: Mapping[str, Any], scope: Callable[[Any], Any] = nullcontext
    ) -> Outcome:
        """`arrays` stand for `stored`. `scope` makes the context in which a module runs."""
        rest = iter(arrays)
        copies = [holder.rebuild([next(rest) for _ in holder.stored]) for holder in self.holders]
        own = copies.pop(0) if self.own else None
        args, kwargs = self.call.bind(inputs, copies)
        with scope(own) if self.own and not self.is_linen and not is_wrapper(type(own)) else nullcontext():
            result, own = self.apply(own, args, kwargs)
        after = arrays_in((own, args, kwargs))
        before, left = set(map(id, (*arrays, *inputs.values()))), set(map(id, after))
        return Outcome(
            {".".join(("output", *path_of(keys))): x for keys, x in jax.tree.leaves_with_path(result) if is_array(x)},
            [array for array in after if isinstance(array, Tracer) and id(array) not in before],
            [id(array) not in left for array in arrays],
        )


def model_of(model: Any, request: InputRequest, examples: Any, weights: Sequence[str] = ()) -> Model:
    """`weights` are the arguments of a function that hold its parameters, beside those that say so themselves."""
    owner, method, keywords = model, "__call__", {}
    if isinstance(owner, partial) and not owner.args:
        keywords, owner = owner.keywords, owner.func
    if is_wrapper(type(owner)) and type(owner).__name__ == "_JitWrapper":
        owner = owner.__wrapped__
    if hasattr(owner, "__self__") and hasattr(owner, "__func__"):
        owner, method = owner.__self__, owner.__func__.__name__
    if is_instance(owner, LINEN) and (method != "apply" or keywords.keys().isdisjoint({"method", "mutable", "rngs"})):
        return _linen(owner, "__call__" if method == "apply" else method, keywords, request, examples)
    if next(submodules(owner), None) is None:
        call = _call(parameters_of(model), request, examples, weights)
        return Model(lambda _, args, kwargs: (model(*args, **kwargs), None), None, call)
    if is_instance(owner, EQUINOX):
        owner = sys.modules[EQUINOX].nn.inference_mode(owner)

    def apply(module: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, Any]:
        if is_instance(module, NNX):
            module.eval()
        return getattr(module, method)(*args, **{**keywords, **kwargs}), module

    parameters = {name: item for name, item in parameters_of(getattr(owner, method)).items() if name not in keywords}
    return Model(apply, take_apart(owner), _call(parameters, request, examples))


def _call(parameters: Any, request: InputRequest, examples: Any, weights: Sequence[str] = ()) -> Arguments:
    if examples is None:
        return call_from_signature(parameters, request)
    return call_from_examples(parameters, request, examples, weights)


def _linen(module: Any, method: str, keywords: Mapping[str, Any], request: InputRequest, examples: Any) -> Model:
    variables = None
    if module.scope is not None:
        module, variables = module.unbind()
    elif type(examples) in (tuple, list) and examples and is_variables(examples[0]):
        variables, *examples = examples
    elif isinstance(examples, Mapping) and "variables" in examples:
        variables, examples = examples["variables"], {name: x for name, x in examples.items() if name != "variables"}
    parameters = {name: item for name, item in parameters_of(getattr(module, method)).items() if name not in keywords}
    modes = {name: mode for name, mode in _AT_INFERENCE.items() if name in parameters}
    optional = {name: item.replace(default=None) for name, item in parameters.items() if name in modes}
    call = _call(parameters | optional, request, examples)
    by_position = list(parameters)[: call.positional]
    keywords = {name: mode for name, mode in modes.items() if name not in by_position} | dict(keywords)

    def apply(variables: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, Any]:
        mutable = [name for name in variables if name != "params"]
        options = {"method": method, "mutable": mutable, "rngs": jax.random.key(0), **keywords, **kwargs}
        result, changed = module.apply(variables, *args, **options)
        return result, {**variables, **changed}

    if variables is not None:
        return Model(apply, take_apart(variables), call, is_linen=True)

    def initialise() -> Any:
        inputs = {item.name: jax.numpy.zeros(item.shape, item.dtype) for item in call.inputs}
        held = [h.rebuild([jax.numpy.zeros(item.shape, item.dtype) for item in h.stored]) for h in call.holders]
        args, kwargs = call.bind(inputs, held)
        key = jax.random.key(0, impl="unsafe_rbg")  # compiles several times faster than the default
        return {"params": {}, **module.init(key, *args, **{"method": method, **keywords, **kwargs})}

    traced = jax.jit(initialise).trace()
    shapes = traced.out_info
    if sum(prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(shapes)) > MOST_WEIGHT_BYTES:
        return Model(apply, take_apart(shapes), call, is_linen=True)
    own = take_apart(shapes, values=cache(lambda: traced.lower().compile()()))
    note = "The module came without variables. Where values are needed, they are those of its own `init`."
    return Model(apply, own, call, (note,), is_linen=True)
