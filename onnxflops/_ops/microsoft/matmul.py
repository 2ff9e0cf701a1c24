"""Fused and quantized matrix products, and LSTM."""

from __future__ import annotations

from collections.abc import Callable, Set
from typing import Any

import numpy as np
from onnx import TensorProto

from onnxflops._ops.activation import GELU, GELU_BACKWARD, activated_contraction, fused_activation
from onnxflops._ops.gradients import contraction
from onnxflops._ops.matmul import PRODUCT, gemm, matmul, product
from onnxflops._ops.recurrent import LSTM, lstm
from onnxflops._ops.shapes import as_standard, dtype_of
from onnxflops._ops.unit_cost import ARITHMETIC, NOTHING, TRANSCENDENTAL
from onnxflops_ir import dtypes
from onnxflops_ir.cost import Cost, macs
from onnxflops_ir.graph import MICROSOFT, Array, Node, Shape
from onnxflops_ir.record import Facts, OutputTypes, gradient, op
from onnxflops_ir.values import transient_value

_PRODUCT: Facts = PRODUCT | {"domain": MICROSOFT}
_ACTIVATED: Facts = _PRODUCT | {"gradient": activated_contraction}


def _transposed(node: Node, index: int) -> Shape:
    """The operand's shape after FusedMatMul's transposes."""
    shape, name = node.inputs[index].shape, "AB"[index]
    if len(shape) > 2 and node.attribute(f"transBatch{name}"):
        shape = (*shape[1:-1], shape[0], shape[-1])
    if len(shape) > 1 and node.attribute(f"trans{name}"):
        shape = (*shape[:-2], shape[-1], shape[-2])
    return shape


def _fused_output(node: Node) -> OutputTypes:
    shape = as_standard(node, "MatMul", _transposed(node, 0), _transposed(node, 1))
    return [(shape, node.inputs[0].dtype)]


@op("FusedMatMul", "FusedMatMulActivation", "TransposeMatMul", like=_ACTIVATED, shape=_fused_output)
def fused_matmul(node: Node) -> Cost:
    """O × contracted length MACs, plus its activation. The scale is free."""
    return macs(outputs=node.outputs[0].size, depth=_transposed(node, 0)[-1]) + fused_activation(node)


@gradient
def _gelu_gradient(node: Node, forward: Cost, wanted: Set[int]) -> Cost:
    """As MatMul and Gelu."""
    return contraction.price(node, forward, wanted) + GELU_BACKWARD.on(activations=node.outputs[0].size)


@op(
    "GemmFastGelu",
    family="matmul",
    domain=MICROSOFT,
    operands=(0, 1),
    bias=2,
    shape=_fused_output,
    gradient=_gelu_gradient,
)
def matmul_gelu(node: Node) -> Cost:
    """As MatMul and Gelu."""
    return product(node) + GELU.on(activations=node.outputs[0].size)


def _gemm_output(node: Node) -> OutputTypes:
    left, right = node.inputs[:2]
    dtype = left.dtype if node.op == "FusedGemm" else dtypes.name_of(node.attribute("dtype", TensorProto.FLOAT))
    return [(as_standard(node, "Gemm", left.shape, right.shape), dtype)]


@op("FusedGemm", "GemmFloat8", like=_ACTIVATED, bias=2, weights=(0, 1, 2), shape=_gemm_output)
def fused_gemm(node: Node) -> Cost:
    """As Gemm, plus its activation."""
    return gemm(node) + fused_activation(node)


def _quantized_gemm_output(node: Node) -> OutputTypes:
    return [(as_standard(node, "Gemm", node.inputs[0].shape, node.inputs[3].shape), dtype_of(node, 8, "float32"))]


@op(
    "QGemm",
    like=_PRODUCT,
    operands=(0, 3),
    bias=6,
    weights=(0, 3, 6),
    zero_points={0: 2, 3: 5},
    shape=_quantized_gemm_output,
)
def quantized_gemm(node: Node) -> Cost:
    """As Gemm."""
    return product(node, transposed=bool(node.attribute("transA")))


def _dequantized_output(node: Node) -> OutputTypes:
    return [(as_standard(node, "MatMul", node.inputs[0].shape, node.inputs[1].shape), node.inputs[2].dtype)]


def _integer16_output(node: Node) -> OutputTypes:
    left, right = node.inputs
    dtype = "uint32" if left.dtype == right.dtype == "uint16" else "int32"
    return [(as_standard(node, "MatMul", left.shape, right.shape), dtype)]


def _packed_output(node: Node) -> OutputTypes:
    weight = (int(node.attribute("K")), int(node.attribute("N")))
    shape = as_standard(node, "MatMul", node.inputs[0].shape, weight if node.attribute("transB", 1) else weight[::-1])
    return [(shape, node.inputs[0].dtype)]


def _block_scaled_output(node: Node) -> OutputTypes:
    columns, depth = node.inputs[1].shape
    weight = (depth * (2 if "Fp4" in node.op else 1), columns)
    return [(as_standard(node, "MatMul", node.inputs[0].shape, weight), node.inputs[0].dtype)]


def _by_attributes(node: Node, index: int) -> tuple[int, str] | None:
    """The last block may be padded, so the stored size says too much."""
    dtype = f"int{node.attribute('bits', 4)}" if node.op == "MatMulNBits" else "float4"
    return (node.attribute("K") * node.attribute("N"), dtype) if index == 1 else None


def _two_floats_a_byte(node: Node, index: int) -> tuple[int, str] | None:
    return (2 * node.inputs[1].size, "float4_e2m1fn") if index == 1 else None


def _nonzero_packed(node: Node, packed: Array) -> Array:
    """MatMulNBits stores [columns, blocks, bytes], the low bits first, with one zero point for each block."""
    bits, columns, depth = node.attribute("bits", 4), node.attribute("N"), node.attribute("K")
    blocks = -(-depth // node.attribute("block_size"))

    def unpack(data: Array) -> Array:
        return np.stack([(data >> shift) & (2**bits - 1) for shift in range(0, 8, bits)], -1).reshape(columns, -1)

    zero = transient_value(node.inputs[3]) if node.has_input(3) else np.full((columns, blocks), 2.0 ** (bits - 1))
    zero = unpack(zero) if zero.dtype == np.uint8 else zero.reshape(columns, -1)
    nonzero = unpack(packed).reshape(columns, blocks, -1) != zero[:, :blocks, None]
    return np.asarray(nonzero.reshape(columns, -1)[:, :depth])


def _quantized(name: str, shape: Callable[[Node], OutputTypes], bias: int | None = None, **facts: Any) -> None:
    op(name, like=_PRODUCT, shape=shape, bias=bias, weights=(0, 1, bias), **facts)(matmul)


_quantized("DynamicQuantizeMatMul", _dequantized_output, bias=4, zero_points={1: 3})
_quantized("MatMulIntegerToFloat", _dequantized_output, bias=6, zero_points={1: 5})
_quantized("MatMulInteger16", _integer16_output)
_quantized("MatMulNBits", _packed_output, bias=5, unpacked=_by_attributes, nonzero=_nonzero_packed)
_quantized("MatMulBnb4", _packed_output, unpacked=_by_attributes)
_quantized("MatMulBlockQuantizedFp4Weight", _block_scaled_output, bias=5, unpacked=_two_floats_a_byte)
_quantized("MatMulBlockQuantizedFp8Weight", _block_scaled_output, bias=4)


def _distances_output(node: Node) -> OutputTypes:
    left, right = node.inputs
    return [(as_standard(node, "MatMul", left.shape, right.shape[::-1]), left.dtype)]


@op("CDist", family="other", domain=MICROSOFT, shape=_distances_output)
def pairwise_distances(node: Node) -> Cost:
    """O × features subtractions and MACs, and O square roots for the Euclidean metric."""
    pairs, features = node.outputs[0].size, node.inputs[0].shape[-1]
    roots = TRANSCENDENTAL if node.attribute("metric") == "euclidean" else NOTHING
    return macs(pairs=pairs, features=features) + (features * ARITHMETIC + roots).on(pairs=pairs)


def _lstm_outputs(node: Node) -> OutputTypes:
    data, weight, recurrence = (tensor.shape for tensor in node.inputs[:3])
    transposed = [(directions, gates, depth) for directions, depth, gates in (weight, recurrence)]
    sequence = as_standard(node, "LSTM", data, *transposed)
    return [(shape, node.inputs[0].dtype) for shape in (sequence, sequence[1:], sequence[1:])]


op("DynamicQuantizeLSTM", like=LSTM, check=None, domain=MICROSOFT, zero_points={1: 9, 2: 11}, shape=_lstm_outputs)(lstm)
