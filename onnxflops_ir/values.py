"""Tensor values, computed only when a shape, a branch or a rule asks for one.

A value is *static* if it follows from constants, shapes and given values. Otherwise it can only be *measured*, by
running the nodes that lead to it on a sample input, and the count then holds for that input alone.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from onnxflops_ir import dtypes
from onnxflops_ir.graph import ABSENT, Array, Node, Shape, Tensor, Thunk, UncountableError, Value
from onnxflops_ir.limits import MOST_TENSOR_ELEMENTS


def known_value(tensor: Tensor) -> Array | None:
    """The value if it is static."""
    if not tensor.value.static:
        return None
    try:
        return required_value(tensor)
    except UncountableError:
        return None


def required_value(tensor: Tensor) -> Array:
    """The value, measured if it must be. Raises UncountableError if there is no way to it."""
    value = tensor.value
    if value.array is None:
        if not value.measurable:
            why = value.failure or tensor.why_unknown
            raise UncountableError(why or f"it depends on '{tensor.name}', which cannot be computed")
        _compute(tensor)
    value.measured = not value.static
    assert value.array is not None
    return value.array


def first_measured(nodes: Iterable[Node]) -> str:
    """The name of the first of the nodes' tensors whose sampled value was needed, or ""."""
    return next((t.name for node in nodes for t in node.inputs + node.outputs if t.value.measured), "")


def transient_value(tensor: Tensor) -> Array:
    """The value of a weight, without keeping it or what it was computed from."""
    behind, pending = {}, [tensor]
    while pending:
        if (value := pending.pop().value).thunk is not None and value not in behind:
            behind[value] = value.thunk
            pending += value.thunk.inputs
    array = required_value(tensor)
    for value, thunk in behind.items():
        value.array, value.thunk = None, thunk
    return array


def literal(name: str, array: Array, *, constant: bool = True) -> Tensor:
    value = Value(array, static=True, measurable=True)
    return Tensor(name, array.shape, dtypes.name_of_numpy(array.dtype), constant, value=value)


def stored(name: str, shape: Shape | None, dtype: str, read: Callable[[list[Any]], Sequence[Array]]) -> Tensor:
    """A constant whose elements are read when they are first needed."""
    tensor = Tensor(name, shape, dtype, True, None, None, "", Value(None, None, True, True))
    tensor.value.thunk = Thunk((), (tensor,), read)
    return tensor


def derive(
    outputs: Sequence[Tensor], inputs: Sequence[Tensor], compute: Callable[[list[Any]], Sequence[Array]]
) -> None:
    """Say how `outputs` follow from `inputs`; they are as constant, static and measurable as all of those are."""
    thunk = Thunk(inputs, outputs, compute)
    constant = static = measurable = True
    for tensor in inputs:
        constant &= tensor.constant
        static &= tensor.value.static
        measurable &= tensor.value.measurable
    for tensor in outputs:
        value = tensor.value
        tensor.constant, value.thunk, value.static, value.measurable = constant, thunk, static, measurable


def _compute(target: Tensor) -> None:
    pending = [target]  # a stack of our own: the chain behind a value can be thousands of nodes long
    while pending:
        tensor = pending[-1]
        if tensor.value.array is not None:
            pending.pop()
            continue
        try:
            if (thunk := tensor.value.thunk) is None:
                why = tensor.value.failure or tensor.why_unknown
                raise UncountableError(why or f"'{tensor.name}' cannot be computed")
            if missing := [item for item in thunk.inputs if item.value.array is None and item is not ABSENT]:
                pending.extend(missing)
            else:
                _follow(thunk)
        except UncountableError as error:
            for failed in (tensor.value, target.value):
                failed.thunk, failed.measurable, failed.static, failed.failure = None, False, False, str(error)
            raise


def _follow(thunk: Thunk) -> None:
    for tensor in thunk.outputs:
        if tensor.dims is not None and tensor.size > MOST_TENSOR_ELEMENTS:
            raise UncountableError(f"'{tensor.name}' is too large to compute: over {MOST_TENSOR_ELEMENTS:,} elements")
    results = thunk.compute([tensor.value.array for tensor in thunk.inputs])
    if len(results) < len(thunk.outputs):
        raise UncountableError(f"'{thunk.outputs[-1].name}' could not be computed")
    for tensor, array in zip(thunk.outputs, results, strict=False):
        if tensor.dims not in (None, array.shape):
            raise UncountableError(f"'{tensor.name}' ran with the shape {array.shape}, not the inferred {tensor.dims}")
        tensor.value.array, tensor.value.thunk = array, None
