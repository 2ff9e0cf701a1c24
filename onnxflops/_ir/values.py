"""Tensor values, computed only when a shape, a branch or a rule asks for one.

A value is *static* if it follows from constants, shapes and given values. Otherwise it can only be *measured*, by
running the nodes that lead to it on a sample input, and the count then holds for that input alone.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from onnxflops._ir import dtypes
from onnxflops._ir.graph import ABSENT, Array, Node, Recipe, Tensor, UncountableError
from onnxflops._ir.limits import MOST_TENSOR_ELEMENTS, Deadline
from onnxflops._onnx.execute import execute


@dataclass
class Evaluation:
    """The state of one count."""

    deadline: Deadline = field(default_factory=Deadline)
    measured: list[str] = field(default_factory=list)  # the tensors whose sampled values the count rests on


_CURRENT: ContextVar[Evaluation] = ContextVar("evaluation")


@contextmanager
def evaluating(deadline: Deadline) -> Iterator[Evaluation]:
    token = _CURRENT.set(evaluation := Evaluation(deadline))
    try:
        yield evaluation
    finally:
        _CURRENT.reset(token)


def current() -> Evaluation:
    return _CURRENT.get(None) or Evaluation()


def known_value(tensor: Tensor) -> Array | None:
    """The value if it is static."""
    if not tensor.static:
        return None
    try:
        return required_value(tensor)
    except UncountableError:
        return None


def required_value(tensor: Tensor) -> Array:
    """The value, measured if it must be. Raises UncountableError if there is no way to it."""
    if tensor.value is None:
        if not tensor.measurable:
            raise UncountableError(tensor.why_unknown or f"it depends on '{tensor.name}', which cannot be computed")
        _compute(tensor)
    if not tensor.static:
        current().measured.append(tensor.name)
    assert tensor.value is not None
    return tensor.value


def transient_value(tensor: Tensor) -> Array:
    """The value of a weight, without keeping it or what it was computed from."""
    behind, pending = {}, [tensor]
    while pending:
        if (item := pending.pop()).recipe is not None and item not in behind:
            behind[item] = item.recipe
            pending += item.recipe.inputs
    value = required_value(tensor)
    for item, recipe in behind.items():
        item.value, item.recipe = None, recipe
    return value


def literal(name: str, value: Array, *, constant: bool = True) -> Tensor:
    dtype = dtypes.name_of_numpy(value.dtype)
    return Tensor(name, value.shape, dtype, constant, value=value, static=True, measurable=True)


def derive(
    outputs: Sequence[Tensor], inputs: Sequence[Tensor], compute: Node | Callable[[list[Any]], Sequence[Array]]
) -> None:
    """Say how `outputs` follow from `inputs`; they are as constant, static and measurable as all of those are."""
    recipe = Recipe(inputs, outputs, compute)
    constant = static = measurable = True
    for tensor in inputs:
        constant &= tensor.constant
        static &= tensor.static
        measurable &= tensor.measurable
    for tensor in outputs:
        tensor.recipe, tensor.constant, tensor.static, tensor.measurable = recipe, constant, static, measurable


def _compute(target: Tensor) -> None:
    deadline = current().deadline
    pending = [target]  # a stack of our own: the chain behind a value can be thousands of nodes long
    while pending:
        tensor = pending[-1]
        if tensor.value is not None:
            pending.pop()
            continue
        try:
            if tensor.recipe is None:
                raise UncountableError(tensor.why_unknown or f"'{tensor.name}' cannot be computed")
            missing = [item for item in tensor.recipe.inputs if item.value is None and item is not ABSENT]
            if missing:
                pending.extend(missing)
            else:
                deadline.check(f"computing '{target.name}', which decides a shape, a branch or a loop")
                _follow(tensor.recipe)
        except UncountableError as error:
            for failed in (tensor, target):
                failed.recipe, failed.measurable, failed.static, failed.why_unknown = None, False, False, str(error)
            raise


def _follow(recipe: Recipe) -> None:
    for tensor in recipe.outputs:
        if tensor.dims is not None and tensor.size > MOST_TENSOR_ELEMENTS:
            raise UncountableError(f"'{tensor.name}' is too large to compute: over {MOST_TENSOR_ELEMENTS:,} elements")
    values = [tensor.value for tensor in recipe.inputs]
    results = execute(recipe.compute, values) if isinstance(recipe.compute, Node) else recipe.compute(values)
    if len(results) < len(recipe.outputs):
        raise UncountableError(f"'{recipe.outputs[-1].name}' could not be computed")
    for tensor, value in zip(recipe.outputs, results, strict=False):
        if tensor.dims not in (None, value.shape):
            raise UncountableError(f"'{tensor.name}' ran with the shape {value.shape}, not the inferred {tensor.dims}")
        tensor.value, tensor.recipe = value, None
