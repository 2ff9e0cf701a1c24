"""Data movement, quantizing, and look-ups in packed tables."""

from __future__ import annotations

from collections.abc import Callable, Container
from typing import Any

from onnxflops._ops.declarations import CHANGES_TYPE, declare_free
from onnxflops._ops.movement import LOOKS_UP, axis_length, shortest_indexed_axis
from onnxflops._ops.shapes import as_standard, dtype_of, like_input
from onnxflops_ir.graph import MICROSOFT, Node
from onnxflops_ir.record import DEQUANTIZES, EVERY_INPUT, INTEGER_WEIGHTS, KEEPS_INDICES, QUANTIZES, OutputTypes
from onnxflops_ir.values import required_value


def _free(name: str, shape: Callable[[Node], OutputTypes], weights: Container[int] = (0,), **facts: Any) -> None:
    declare_free(name, domain=MICROSOFT, shape=shape, weights=weights, **facts)


def _quantized(node: Node) -> OutputTypes:
    return [(node.inputs[0].shape, dtype_of(node, 2, "uint8"))]


def _dequantized(node: Node) -> OutputTypes:
    return [(node.inputs[0].shape, node.inputs[1].dtype)]


def _chosen(node: Node) -> OutputTypes:
    return [(as_standard(node, "Sum", *(node.inputs[index].shape for index in (0, 1, 4))), node.inputs[1].dtype)]


def _joined(node: Node) -> OutputTypes:
    return [(as_standard(node, "Concat", *(tensor.shape for tensor in node.inputs[2::3])), node.inputs[1].dtype)]


_free("QuantizeLinear", _quantized, reason=CHANGES_TYPE, traits=QUANTIZES)
_free("DequantizeLinear", _dequantized, reason=CHANGES_TYPE, traits=DEQUANTIZES)
_free("QLinearWhere", _chosen, (1, 4), traits=INTEGER_WEIGHTS)
# The result's scale and zero point, then a triple for each tensor.
_free("QLinearConcat", _joined, EVERY_INPUT[2::3], traits=INTEGER_WEIGHTS)


def _gathered(node: Node) -> OutputTypes:
    data, indices = node.inputs
    return [(indices.shape[:-1] + data.shape[indices.shape[-1] :], data.dtype)]


def _expanded(node: Node) -> OutputTypes:
    data = node.inputs[0]
    axis = range(len(data.shape) + 1)[int(required_value(node.inputs[1]).item())]
    return [((*data.shape[:axis], 1, *data.shape[axis:]), data.dtype)]


def _position_bias(node: Node) -> OutputTypes:
    table, *lengths = node.inputs
    return [((1, table.shape[1], *(int(required_value(length).item()) for length in lengths)), table.dtype)]


def _dequantized_rows(node: Node) -> OutputTypes:
    table, indices, scales = node.inputs[:3]
    shape = table.shape
    if table.dtype == "uint8":
        shape = (*shape[:-1], shape[-1] * 8 // node.attribute("bits", 4))
    axis = range(len(shape))[node.attribute("gather_axis", 0)]
    return [(shape[:axis] + indices.shape + shape[axis + 1 :], scales.dtype)]


def _unpacked_table(node: Node, index: int) -> tuple[int, str] | None:
    table, bits = node.inputs[0], node.attribute("bits", 4)
    return (table.size * 8 // bits, f"int{bits}") if index == 0 and table.dtype == "uint8" else None


_free("GatherND", _gathered, traits=LOOKS_UP | KEEPS_INDICES, table_size=shortest_indexed_axis)
_free("GatherBlockQuantized", _dequantized_rows, traits=LOOKS_UP, table_size=axis_length, unpacked=_unpacked_table)
_free("ExpandDims", _expanded)
_free("RelativePositionBias", _position_bias)
_free("Trilu", like_input)
