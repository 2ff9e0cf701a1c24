"""While, If and Case as ONNX's Loop and If."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import onnx
import tensorflow as tf

from onnxflops_converters.tensorflow.graph import lists
from onnxflops_converters.tensorflow.graph.builder import (
    Item,
    TensorList,
    TfBuilder,
    TfValue,
    Variable,
    expect,
    value_info,
)
from onnxflops_converters.tensorflow.graph.ops import FunctionBody, TfOp, before_identities
from onnxflops_ir.program import Body

Call = Callable[[FunctionBody, Sequence[Item]], list[Item]]


def translate(g: TfBuilder, op: TfOp, inputs: Sequence[Item], written: Sequence[Variable], call: Call) -> list[Item]:
    """The values of the variables that the op writes travel through it as further inputs and results."""

    def split(items: Sequence[Item]) -> list[Item]:
        """Give the last items to the variables, and return the others."""
        count = len(items) - len(written)
        for variable, value in zip(written, items[count:], strict=True):
            variable.current = expect(TfValue, value)
        return list(items[:count])

    def call_with_variables(body: FunctionBody, arguments: Sequence[Item]) -> list[Item]:
        return [*call(body, split(arguments)), *(variable.current for variable in written)]

    start = [*inputs, *(variable.current for variable in written)]
    try:
        return split((_loop if op.type.endswith("While") else _branch)(g, op, start, call_with_variables))
    except Exception:
        split(start)  # the op stays opaque, and reads the values from before it
        raise


def _branch(g: TfBuilder, op: TfOp, inputs: Sequence[Item], call: Call) -> list[Item]:
    selector, arguments = expect(TfValue, inputs[0]), inputs[1:]
    if selector.constant is None:
        return _choice(g, op, selector, arguments, call, first=0)
    index = int(selector.constant.item()) if op.type.endswith("Case") else int(selector.constant.all())
    return call(op.bodies[index if 0 <= index < len(op.bodies) else -1], arguments)


def _tensor(item: Item) -> TfValue:
    """The tensor that carries an item in or out of a subgraph."""
    return expect(TfValue, item.items if isinstance(item, TensorList) and item.items is not None else item)


def _like(item: Item, tensor: TfValue) -> Item:
    return replace(item, items=tensor) if isinstance(item, TensorList) else tensor


def _is_empty(item: Item) -> bool:
    return isinstance(item, TensorList) and item.items is None


def _common(g: TfBuilder, first: TfValue, second: TfValue) -> TfValue:
    """A new value that can stand for either."""
    shape = first.tensor.shape.most_specific_compatible_shape(second.tensor.shape)
    return g.value(g.names.unique(g.op.name), first.dtype, None if shape.rank is None else tuple(shape))


def _graph(g: TfBuilder, inputs: Sequence[TfValue], outputs: Sequence[TfValue]) -> Body:
    """Close the subgraph being built."""
    names = [g("Identity", value) for value in outputs]
    return g.subgraph(
        g.names.unique(f"{g.op.name}/body"),
        [value_info(value) for value in inputs],
        [value_info(value, name) for value, name in zip(outputs, names, strict=True)],
    )


def _truth(g: TfBuilder, item: Item) -> TfValue:
    value = expect(TfValue, item)
    if value.dtype == tf.bool and value.shape == ():
        return value
    scalar = g("Reshape", g("Cast", value, to=onnx.TensorProto.BOOL), [])
    return g.value(scalar, tf.bool, ())


def _choice(g: TfBuilder, op: TfOp, selector: TfValue, arguments: Sequence[Item], call: Call, first: int) -> list[Item]:
    """Take branch `first` or a later one. An If's branches are numbered as its predicate is: false, true."""
    if first == len(op.bodies) - 1:
        return call(op.bodies[first], arguments)
    if op.type.endswith("Case"):
        later = g("Not", g("Equal", selector, g.literal(first, selector.dtype)))
    else:
        later = _truth(g, selector).name
    with g.nested():
        results = call(op.bodies[first], arguments)
        else_values = [_tensor(item) for item in results]
        else_branch = _graph(g, [], else_values)
    with g.nested():
        then_values = [_tensor(item) for item in _choice(g, op, selector, arguments, call, first + 1)]
        then_branch = _graph(g, [], then_values)
    outputs = [_common(g, *pair) for pair in zip(else_values, then_values, strict=True)]
    if names := [value.name for value in outputs]:
        g.add_step("If", [later], names, {"else_branch": else_branch, "then_branch": then_branch})
    return [_like(item, value) for item, value in zip(results, outputs, strict=True)]


def _changing(body: FunctionBody) -> list[int]:
    """The loop variables that the body does not just hand on, as it does weights."""
    ops = {op.name: op for op in body.ops}
    return [i for i, result in enumerate(body.results) if before_identities(ops, result) != body.parameters[i]]


def _loop(g: TfBuilder, op: TfOp, start: list[Item], call: Call) -> list[Item]:
    condition, body = op.bodies
    changing = [*_changing(body), *range(len(body.results), len(start))]
    # A list has no tensor until a trial of the body has shown the shape of its elements.
    carried = {i: _common(g, _tensor(start[i]), _tensor(start[i])) for i in changing if not _is_empty(start[i])}

    def test(items: list[Item]) -> tuple[TfValue, list[Item]]:
        """The condition, and the items with what it wrote to variables."""
        result, *written = call(condition, items)
        return _truth(g, result), [*items[: len(items) - len(written)], *written]

    settled = False
    while not settled:
        with g.nested():
            results = call(body, [_like(item, carried[i]) if i in carried else item for i, item in enumerate(start)])
            goes_on, results = test(results)
            trip = g.value(g.names.unique(f"{op.name}/trip"), tf.int64, ())
            running = g.value(g.names.unique(f"{op.name}/running"), tf.bool, ())
            ends = {i: _tensor(results[i]) for i in carried}
            graph = _graph(g, [trip, running, *carried.values()], [goes_on, *ends.values()])
        widened = {i: _common(g, carried[i], ends[i]) for i in carried}
        for i in changing:
            if isinstance(tensors := start[i], TensorList) and i not in carried and not _is_empty(results[i]):
                zeros = lists.filled(g, tensors, _tensor(results[i]).dims[1:])
                start[i], widened[i] = replace(tensors, items=zeros), _common(g, zeros, _tensor(results[i]))
        settled = all(i in carried and carried[i].shape == value.shape for i, value in widened.items())
        carried = widened
    enters, start = test(start)
    inputs = ["", enters.name, *(_tensor(start[i]).name for i in carried)]
    if carried:
        g.add_step("Loop", inputs, [value.name for value in carried.values()], {"body": graph})
    return [_like(item, carried[i]) if i in carried else item for i, item in enumerate(start)]
