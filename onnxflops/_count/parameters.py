"""The parameters of an ONNX file: its weight tensors, each once, told from other constants by how they are used."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
import onnx

from onnxflops_ir import dtypes
from onnxflops_ir.graph import ABSENT, Node, Tensor, unpacked_weight
from onnxflops_ir.network import Weight
from onnxflops_ir.origin import Origin
from onnxflops_ir.program import Body, Step, Stored
from onnxflops_ir.record import (
    COMPUTES_SCALE,
    CONVERTS,
    DEQUANTIZES,
    INTEGER_WEIGHTS,
    JOINS,
    LEARNS,
    REARRANGES,
    SHUFFLES,
    VIEWS,
    Op,
    op_named,
)


@dataclass(eq=False)
class _Constant:
    tensor: Tensor
    stored_elements: int  # fewer than the tensor's, if it is sparse
    quantized: bool = False
    weight: Weight | None = None  # set once a use shows that it is one


# For each tensor that is only a rearrangement of stored constants, those constants.
_Scope = MutableMapping[str, Sequence[_Constant]]


def weights_of(main: Body) -> tuple[Weight, ...]:
    """All branches count, taken or not: the model holds their weights either way."""
    search = _Search()
    search.visit(main, {}, {}, None)
    return tuple(constant.weight for constant in search.constants.values() if constant.weight)


def tied_weight_notes(main: Body) -> list[str]:
    """Exporters store a tied output layer as a transposed copy of the embedding, and only the values would tell."""
    if not any(step.op == "Gather" for step in main.steps):
        return []
    stored = {name: _describe(name, constant).tensor.shape for name, constant in main.constants.items()}
    shapes = {name: shape for name, shape in stored.items() if len(shape) == 2}
    tables = {shapes[s.inputs[0]][::-1]: s.inputs[0] for s in main.steps if s.op == "Gather" and s.inputs[0] in shapes}
    heads = (name for step in main.steps if step.op == "MatMul" for name in step.inputs[1:] if name in shapes)
    return [
        f"'{head}' has the shape of '{tables[shapes[head]]}' transposed. If the source model ties the two, it has "
        f"{prod(shapes[head]):,} fewer parameters than this file."
        for head in heads
        if shapes[head] in tables and shapes[head][1] > shapes[head][0]
    ][-1:]


class _Search:
    def __init__(self) -> None:
        self.constants: dict[tuple[Body, str], _Constant] = {}

    def visit(
        self, body: Body, outer: _Scope, bound: Mapping[str, Sequence[_Constant]], origin: Origin | None
    ) -> list[Sequence[_Constant]]:
        """Returns, for each of the body's outputs, the constants that it only passes on."""
        scope: _Scope = ChainMap({name: bound.get(name, ()) for name in body.inputs}, outer)
        for name, stored in body.constants.items():
            scope[name] = [self.constants.setdefault((body, name), _describe(name, stored))]
        products: set[str] = set()  # results of contractions
        scales: set[str] = set()  # of activations; what multiplies one is a weight's scale
        for step in body.steps:
            sources = [scope.get(name, ()) for name in step.inputs]
            if step.function is not None:
                arguments = dict(zip(step.function.inputs, sources, strict=False))
                scope.update(
                    zip(step.outputs, self.visit(step.function, {}, arguments, origin or step.origin), strict=False)
                )
            elif step.op == "If":
                branches = [self.visit(branch, scope, {}, origin) for branch in step.bodies.values()]
                for name, *results in zip(step.outputs, *branches, strict=False):
                    scope[name] = [constant for result in results for constant in result]
            elif step.bodies:
                for inner in step.bodies.values():
                    self.visit(inner, scope, _passed_unchanged(step, inner, sources), origin)
            elif _record(step).traits & COMPUTES_SCALE:
                scales.update(step.outputs[1:2])
            elif any(sources) and (step.op != "Mul" or scales.isdisjoint(step.inputs)):
                _use(step, sources, scope, origin or step.origin, adds_to_product=not products.isdisjoint(step.inputs))
            if _is_weighted(step) or (
                _record(step).traits & (VIEWS | SHUFFLES) and not products.isdisjoint(step.inputs[:1])
            ):
                products.update(step.outputs)
        return [scope.get(name, ()) for name in body.outputs]


def _describe(name: str, stored: Stored) -> _Constant:
    assert not isinstance(stored, np.ndarray)  # as a front end's are, which lists its own weights
    dense = stored if isinstance(stored, onnx.TensorProto) else stored.values
    return _Constant(Tensor(name, tuple(stored.dims), dtypes.name_of(dense.data_type), constant=True), prod(dense.dims))


def _record(step: Step) -> Op:
    return op_named(step.domain, step.op)


def _is_weighted(step: Step) -> bool:
    record = _record(step)
    return record.contracts or record.family == "normalization" or bool(record.traits & LEARNS)


def _passed_unchanged(step: Step, body: Body, sources: Sequence[Sequence[_Constant]]) -> dict[str, Sequence[_Constant]]:
    """What a loop's body gets from outside and never updates. The rest are states, and their starts are no weights."""
    aliases = {inner.outputs[0]: inner.inputs[0] for inner in body.steps if inner.op == "Identity"}
    offset = 1 if step.op == "Loop" else 0
    states = len(sources) - (step.attributes.get("num_scan_inputs") or 0)
    bound = {}
    for index, (name, source) in enumerate(zip(body.inputs, sources, strict=False)):
        result = body.outputs[index - offset] if 0 <= index - offset < len(body.outputs) else ""
        for _ in aliases:
            if result not in aliases:
                break
            result = aliases[result]
        if index >= states or result == name:
            bound[name] = source
    return bound


def _use(
    step: Step, sources: Sequence[Sequence[_Constant]], scope: _Scope, origin: Origin, adds_to_product: bool
) -> None:
    record = _record(step)
    data = sources if record.traits & JOINS else sources[:1]
    if record.traits & REARRANGES and all(data):
        passed = [constant for source in data for constant in source]
        for constant in passed:
            constant.quantized |= bool(record.traits & DEQUANTIZES) or _casts_bytes_to_float(step, constant.tensor)
        scope.update(dict.fromkeys(step.outputs, passed))
        return
    tensors = [
        source[0].tensor if source else Tensor(name) if name else ABSENT
        for name, source in zip(step.inputs, sources, strict=True)
    ]
    node = Node(step.name, step.op, step.domain, tensors, [], step.opset, step.attributes)
    for index, source in enumerate(sources):
        for constant in source:
            if constant.weight is None and index in record.weights and _is_weight(constant, step, adds_to_product):
                constant.weight = _weight(constant, node, index, origin)


def _casts_bytes_to_float(step: Step, tensor: Tensor) -> bool:
    converts = bool(_record(step).traits & CONVERTS) and dtypes.bits(tensor.dtype) <= 8
    return converts and isinstance(to := step.attributes.get("to"), int) and dtypes.is_float(dtypes.name_of(to))


def _is_weight(constant: _Constant, step: Step, adds_to_product: bool) -> bool:
    tensor = constant.tensor
    if not tensor.shape:
        return False
    if tensor.size == 1 and not (_is_weighted(step) or (adds_to_product and step.op == "Add")):
        return False  # a scalar written as a vector, unless it is a layer's only bias or scale
    quantized = constant.quantized or _is_weighted(step) or bool(_record(step).traits & INTEGER_WEIGHTS)
    # Wide integers are shapes and indices, except for a quantized layer's int32 bias.
    narrow = dtypes.bits(tensor.dtype) <= (32 if constant.quantized or _is_weighted(step) else 8)
    return dtypes.is_float(tensor.dtype) or ("int" in tensor.dtype and quantized and narrow)


def _weight(constant: _Constant, node: Node, index: int, origin: Origin) -> Weight:
    tensor = constant.tensor
    elements, dtype = unpacked_weight(node, index) or (tensor.size, tensor.dtype)
    stored_bytes = dtypes.bytes_of(constant.stored_elements, tensor.dtype)
    is_statistic = index in node.record.statistics
    return Weight(
        tensor.name, origin.layer, elements, dtype, stored_bytes, None, is_statistic, (tensor.name,), origin.path
    )
