"""The parameters of an ONNX file: its weight tensors, each once, told from other constants by how they are used."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
import onnx

from onnxflops_ir import dtypes
from onnxflops_ir.graph import ABSENT, Array, Node, Shape, Tensor, UncountableError, unpacked_weight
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
    OPS,
    REARRANGES,
    SHUFFLES,
    VIEWS,
    Op,
)

_MASKED = -100  # which Swin adds to a hidden score; other models add lower numbers


@dataclass(eq=False, slots=True)
class _Constant:
    name: str
    shape: Shape
    dtype: str
    stored_elements: int  # fewer than the tensor's, if it is sparse
    quantized: bool = False
    weight: Weight | None = None  # set once a use shows that it is one


# For each tensor that is only a rearrangement of stored constants, those constants.
_Scope = dict[str, Sequence[_Constant]]


def weights_of(main: Body) -> tuple[Weight, ...]:
    """All branches count, taken or not: the model holds their weights either way."""
    search = _Search()
    search.visit(main, {}, {}, None)
    return (
        *(constant.weight for constant in search.constants.values() if constant.weight),
        *search.in_attributes.values(),
    )


def weights_among(constants: Sequence[Weight], main: Body) -> tuple[Weight, ...]:
    """Of the constants that a front end lists, a single number is a weight only where it is one in an ONNX file."""
    has_single = any(constant.elements == 1 for constant in constants)
    held = {name for weight in weights_of(main) for name in weight.tensors} if has_single else set()
    return tuple(x for x in constants if x.elements > 1 or (x.elements and not held.isdisjoint(x.tensors)))


def without_masks(
    weights: Sequence[Weight], main: Body, read: Callable[[onnx.TensorProto], Array]
) -> tuple[Weight, ...]:
    """An exporter may store an attention mask. Only its values tell it from a learned bias that a softmax reads."""
    scores = [step.inputs[0] for step in main.steps if step.op == "Softmax"]
    producers = {step.outputs[0]: step for step in main.steps} if scores else {}

    def before_views(name: str) -> str:
        while (step := producers.get(name)) and OPS[step.domain, step.op].traits & VIEWS:
            name = step.inputs[0]
        return name

    sums = (step for name in scores if (step := producers.get(before_views(name))) and step.op == "Add")
    terms = {before_views(name) for step in sums for name in step.inputs}
    masks = {name for name in terms & main.constants.keys() if _is_mask(main.constants[name], read)}
    return tuple(weight for weight in weights if masks.isdisjoint(weight.tensors))


def _is_mask(stored: Stored, read: Callable[[onnx.TensorProto], Array]) -> bool:
    if isinstance(stored, onnx.SparseTensorProto) or sum(size > 1 for size in _describe("", stored).shape) < 2:
        return False
    try:
        values = stored if isinstance(stored, np.ndarray) else read(stored)
    except UncountableError:  # its file of data is missing
        return False
    return bool(values.any() and ((values == 0) | (values <= _MASKED)).all())


def tied_weight_notes(main: Body) -> list[str]:
    """Exporters store a tied output layer as a transposed copy of the embedding, and only the values would tell."""
    if not any(step.op == "Gather" for step in main.steps):
        return []
    stored = {name: _describe(name, constant).shape for name, constant in main.constants.items()}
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
        self.in_attributes: dict[tuple[Body, str], Weight] = {}

    def visit(
        self, body: Body, outer: _Scope, bound: Mapping[str, Sequence[_Constant]], origin: Origin | None
    ) -> list[Sequence[_Constant]]:
        """Returns, for each of the body's outputs, the constants that it only passes on."""
        scope: _Scope = {name: outer[name] for name in body.captures if name in outer}
        scope |= {name: bound.get(name, ()) for name in body.inputs}
        for name, stored in body.constants.items():
            scope[name] = [self.constants.setdefault((body, name), _describe(name, stored))]
        products: set[str] = set()  # results of contractions
        scales: set[str] = set()  # of activations; what multiplies one is a weight's scale
        for step in body.steps:
            sources, record = [scope.get(name, ()) for name in step.inputs], OPS[step.domain, step.op]
            for attribute in record.weight_attributes:
                if size := len(step.attributes.get(attribute) or ()):
                    name, at = f"{step.outputs[0]}/{attribute}", origin or step.origin
                    self.in_attributes[body, name] = Weight(name, at.layer, size, "float32", 4 * size, path=at.path)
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
            elif record.traits & COMPUTES_SCALE:
                scales.update(step.outputs[1:2])
            elif any(sources) and (step.op != "Mul" or scales.isdisjoint(step.inputs)):
                _use(step, record, sources, scope, origin or step.origin, not products.isdisjoint(step.inputs))
            if _is_weighted(record) or (
                record.traits & (VIEWS | SHUFFLES) and not products.isdisjoint(step.inputs[:1])
            ):
                products.update(step.outputs)
        return [scope.get(name, ()) for name in body.outputs]


def _describe(name: str, stored: Stored) -> _Constant:
    if isinstance(stored, np.ndarray):
        return _Constant(name, stored.shape, dtypes.name_of_numpy(stored.dtype), stored.size)
    dense = stored if isinstance(stored, onnx.TensorProto) else stored.values
    shape = tuple(stored.dims[:])
    return _Constant(name, shape, dtypes.name_of(dense.data_type), prod(shape if dense is stored else dense.dims))


def _is_weighted(record: Op) -> bool:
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
    step: Step, record: Op, sources: Sequence[Sequence[_Constant]], scope: _Scope, origin: Origin, follows_product: bool
) -> None:
    if record.traits & REARRANGES and all(data := sources if record.traits & JOINS else sources[:1]):
        passed = [constant for source in data for constant in source]
        to = step.attributes.get("to") if record.traits & CONVERTS else None
        to_float = isinstance(to, int) and dtypes.is_float(dtypes.name_of(to))
        for constant in passed:
            constant.quantized |= bool(record.traits & DEQUANTIZES) or (to_float and dtypes.bits(constant.dtype) <= 8)
        scope.update(dict.fromkeys(step.outputs, passed))
        return
    is_bias = follows_product and step.op == "Add"
    for index, source in enumerate(sources):
        for constant in source:
            if constant.weight is None and index in record.weights and _is_weight(constant, record, is_bias):
                name, dtype = constant.name, constant.dtype
                unpacked = record.unpacked and unpacked_weight(_with_constants(step, sources), index)
                elements, unpacked_type = unpacked or (prod(constant.shape), dtype)
                constant.weight = Weight(
                    name, origin.layer, elements, unpacked_type, dtypes.bytes_of(constant.stored_elements, dtype),
                    None, index in record.statistics, (name,), origin.path,
                )  # fmt: skip


def _with_constants(step: Step, sources: Sequence[Sequence[_Constant]]) -> Node:
    tensors = [
        Tensor(source[0].name, source[0].shape, source[0].dtype, True) if source else Tensor(name) if name else ABSENT
        for name, source in zip(step.inputs, sources, strict=True)
    ]
    return Node(step.name, step.op, step.domain, tensors, [], step.opset, step.attributes)


def _is_weight(constant: _Constant, record: Op, is_bias: bool) -> bool:
    if not constant.shape or (prod(constant.shape) == 1 and not (is_bias or _is_weighted(record))):
        return False  # a scalar, also one written as a vector, unless it is a layer's only bias or scale
    if dtypes.is_float(constant.dtype):
        return True
    is_quantized = constant.quantized or _is_weighted(record)
    # Wide integers are shapes and indices, except for a quantized layer's int32 bias.
    widest = 32 if is_quantized else 8 if record.traits & INTEGER_WEIGHTS else 0
    return "int" in constant.dtype and dtypes.bits(constant.dtype) <= widest
