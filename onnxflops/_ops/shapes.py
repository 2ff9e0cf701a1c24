"""The output shapes of one node: by its record's rule, or else by ONNX's inference."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace

from onnxflops._onnx.execute import dry_run
from onnxflops._onnx.inference import infer
from onnxflops._onnx.validity import could_shape, misfit, small_values
from onnxflops_ir import dtypes
from onnxflops_ir.errors import ModelError
from onnxflops_ir.graph import ABSENT, Array, Node, Shape, Tensor
from onnxflops_ir.record import OutputTypes
from onnxflops_ir.schemas import schema_of
from onnxflops_ir.values import required_value

_OPSET = 22  # of the ai.onnx ops whose shapes other ops borrow


class Inference:
    """Remembers its answers, since most nodes of a network repeat the op and the shapes of an earlier one."""

    def __init__(self) -> None:
        self._answers: dict[Hashable, OutputTypes] = {}
        self._dtypes: dict[Hashable, str] = {}  # of the results of the ops that have a `quick_shape`

    @staticmethod
    def knows(node: Node) -> bool:
        record = node.record
        return record.shape is not None or schema_of(node.op, node.opset, node.domain, record.least_opset) is not None

    def output_types(self, node: Node) -> OutputTypes:
        """Without running the model, unless the values that decide a shape come from its data."""
        record = node.record
        if record.shape is not None and (own := record.shape(node)) is not None:
            return own
        shaping = [index for index in record.shaping if could_shape(node, index)] if record.shaping else []
        try:
            types = self._infer(node, small_values(node, shaping) if shaping else {})
            if (len(types) == 1 and types[0][0] is not None) or _complete(node, types):
                return types
            return self._infer(node, {i: required_value(node.inputs[i]) for i in shaping} or small_values(node))
        except ModelError:
            # The specification is stricter than the runtimes, and published models rely on that: a Gemm of rank 3.
            if record.shaping or isinstance(results := dry_run(node, small_values(node)), str):
                raise
            ran = iter((result.shape, dtypes.name_of_numpy(result.dtype)) for result in results)
            return [(None, "undefined") if tensor is ABSENT else next(ran) for tensor in node.outputs]

    def _infer(self, node: Node, values: Mapping[int, Array]) -> OutputTypes:
        inputs, outputs = node.inputs, node.outputs
        present = 1 if len(outputs) == 1 else tuple([tensor is not ABSENT for tensor in outputs])
        kind = (node.op, node.domain, node.opset, node.attributes.key, present, *[tensor.dtype for tensor in inputs])
        shapes = [tensor.dims for tensor in inputs]
        quick = node.record.quick_shape if node.opset >= 7 and None not in shapes and present == 1 else None
        if quick and kind in self._dtypes and (shape := quick(*shapes)) is not None:
            return [(shape, self._dtypes[kind])]
        key = (kind, *shapes, *[(index, value.tobytes()) for index, value in values.items()])
        if (types := self._answers.get(key)) is None:
            schema = schema_of(node.op, node.opset, node.domain, node.record.least_opset)
            assert schema is not None
            types = self._answers[key] = infer(node, schema, values)
            if quick and types[0][0] is not None:  # ONNX has now checked these attributes and data types
                self._dtypes[kind] = types[0][1]
        return types


def broadcast(first: Shape, *others: Shape) -> Shape | None:
    """For the usual case, in which the first shape ends in each of the others."""
    for other in others:
        if other and first[-len(other) :] != other:
            return None
    return first


def _complete(node: Node, types: OutputTypes) -> bool:
    return all(shape is not None or tensor is ABSENT for tensor, (shape, _) in zip(node.outputs, types, strict=True))


def check_sizes(node: Node) -> None:
    """Raise ModelError unless the node could really run. Its input and output shapes are known."""
    for tensor in node.outputs:
        if tensor.dims and min(tensor.dims) < 0:
            raise misfit(node, "the input is too small")
    if (check := node.record.check) and (why := check(node)):
        raise misfit(node, why)


def like_input(node: Node) -> OutputTypes:
    return [(node.inputs[0].shape, node.inputs[0].dtype)]


def broadcast_inputs(node: Node) -> OutputTypes | None:
    """For an op whose definition broadcasts one way, and which runtimes broadcast both ways from opset 7."""
    if node.opset < 7:
        return None
    return [(as_standard(node, "Sum", *(tensor.shape for tensor in node.inputs)), node.inputs[0].dtype)]


def dtype_of(node: Node, index: int, default: str) -> str:
    return node.inputs[index].dtype if node.has_input(index) else default


def as_standard(node: Node, op: str, *inputs: Shape | Tensor, opset: int = _OPSET) -> Shape:
    """The shape that the ai.onnx `op` gives with the node's attributes. A bare shape stands for a float tensor."""
    tensors = [item if isinstance(item, Tensor) else Tensor(node.name, item, "float32") for item in inputs]
    result = Tensor(node.outputs[0].name)
    standard = replace(node, op=op, domain="", opset=opset, inputs=tensors, outputs=[result])
    result.dims = Inference().output_types(standard)[0][0]
    check_sizes(standard)
    return result.shape
