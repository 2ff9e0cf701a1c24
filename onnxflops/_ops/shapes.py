"""The output shapes of one node: by its record's rule, or else by ONNX's inference."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import onnx

from onnxflops._onnx.execute import dry_run
from onnxflops._onnx.inference import infer, schema_of
from onnxflops._onnx.validity import could_shape, misfit, small_values
from onnxflops_ir import dtypes
from onnxflops_ir.errors import ModelError
from onnxflops_ir.graph import ABSENT, Array, Node, Shape, Tensor
from onnxflops_ir.record import OutputTypes
from onnxflops_ir.values import required_value

_OPSET = 22  # of the ai.onnx ops whose shapes other ops borrow


class Inference:
    """Remembers its answers, since most nodes of a network repeat the op and the shapes of an earlier one."""

    def __init__(self) -> None:
        self._answers: dict[tuple[object, ...], OutputTypes] = {}

    @staticmethod
    def knows(node: Node) -> bool:
        return node.record.shape is not None or _schema(node) is not None

    def output_types(self, node: Node) -> OutputTypes:
        """Without running the model, unless the values that decide a shape come from its data."""
        record = node.record
        if record.shape is not None and (own := record.shape(node)) is not None:
            return own
        shaping = [index for index in record.shaping if could_shape(node, index)]
        try:
            types = self._infer(node, small_values(node, shaping))
            if _complete(node, types):
                return types
            return self._infer(node, {i: required_value(node.inputs[i]) for i in shaping} or small_values(node))
        except ModelError:
            # The specification is stricter than the runtimes, and published models rely on that: an STFT of rank 2.
            if record.shaping or isinstance(results := dry_run(node, small_values(node)), str):
                raise
            ran = iter((result.shape, dtypes.name_of_numpy(result.dtype)) for result in results)
            return [(None, "undefined") if tensor is ABSENT else next(ran) for tensor in node.outputs]

    def _infer(self, node: Node, values: Mapping[int, Array]) -> OutputTypes:
        key = (
            node.op,
            node.domain,
            node.opset,
            tuple([tensor is ABSENT for tensor in node.outputs]),
            *[(tensor.dims, tensor.dtype) for tensor in node.inputs],
            node.attributes.key,
            *[(index, value.tobytes()) for index, value in values.items()],
        )
        if (types := self._answers.get(key)) is None:
            schema = _schema(node)
            assert schema is not None
            types = self._answers[key] = infer(node, schema, values)
        return types


def _schema(node: Node) -> onnx.defs.OpSchema | None:
    return schema_of(node.op, max(node.opset, node.record.least_opset), node.domain)


def _complete(node: Node, types: OutputTypes) -> bool:
    return all(shape is not None or tensor is ABSENT for tensor, (shape, _) in zip(node.outputs, types, strict=True))


def check_sizes(node: Node) -> None:
    """Raise ModelError unless the node could really run. Its input and output shapes are known."""
    if any(size < 0 for tensor in node.outputs for size in tensor.dims or ()):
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
