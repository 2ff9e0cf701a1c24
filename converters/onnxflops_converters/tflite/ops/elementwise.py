"""Arithmetic, comparisons, logic and changes of type."""

from __future__ import annotations

from functools import reduce

import numpy as np

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.tflite import quantization, tensor_data
from onnxflops_converters.tflite.emitter import Value
from onnxflops_converters.tflite.model import Quantization
from onnxflops_converters.tflite.operators import translates
from onnxflops_converters.tflite.ops import signal
from onnxflops_converters.tflite.ops.activations import fused
from onnxflops_converters.tflite.scope import OpContext, require
from onnxflops_ir import complex_numbers

# fmt: off
_SAME_IN_ONNX = {
    "ABS": "Abs", "ADD": "Add", "BITWISE_XOR": "BitwiseXor", "CEIL": "Ceil", "COS": "Cos", "DIV": "Div", "ELU": "Elu",
    "EQUAL": "Equal", "EXP": "Exp", "FLOOR": "Floor", "GREATER": "Greater", "GREATER_EQUAL": "GreaterOrEqual",
    "HARD_SWISH": "HardSwish", "LESS": "Less", "LESS_EQUAL": "LessOrEqual", "LOG": "Log", "LOG_SOFTMAX": "LogSoftmax",
    "LOGICAL_AND": "And", "LOGICAL_NOT": "Not", "LOGICAL_OR": "Or", "LOGISTIC": "Sigmoid", "MAXIMUM": "Max",
    "MINIMUM": "Min", "NEG": "Neg", "POW": "Pow", "PRELU": "PRelu", "RELU": "Relu", "ROUND": "Round", "SIGN": "Sign",
    "SIN": "Sin", "SQRT": "Sqrt", "SUB": "Sub", "TANH": "Tanh",
    "STABLEHLO_ABS": "Abs", "STABLEHLO_ADD": "Add", "STABLEHLO_COSINE": "Cos", "STABLEHLO_DIVIDE": "Div",
    "STABLEHLO_EXPONENTIAL": "Exp", "STABLEHLO_FLOOR": "Floor", "STABLEHLO_LOG": "Log", "STABLEHLO_LOGISTIC": "Sigmoid",
    "STABLEHLO_MAXIMUM": "Max", "STABLEHLO_MINIMUM": "Min", "STABLEHLO_MULTIPLY": "Mul", "STABLEHLO_NEGATE": "Neg",
    "STABLEHLO_POWER": "Pow", "STABLEHLO_SUBTRACT": "Sub", "STABLEHLO_TANH": "Tanh",
    "FlexAcos": "Acos", "FlexAcosh": "Acosh", "FlexAddV2": "Add", "FlexAsin": "Asin", "FlexAsinh": "Asinh",
    "FlexAtan": "Atan", "FlexAtanh": "Atanh", "FlexCosh": "Cosh", "FlexErf": "Erf", "FlexIsInf": "IsInf",
    "FlexIsNan": "IsNaN", "FlexMul": "Mul", "FlexRealDiv": "Div", "FlexReciprocal": "Reciprocal", "FlexRelu": "Relu",
    "FlexSelu": "Selu", "FlexSigmoid": "Sigmoid", "FlexSinh": "Sinh", "FlexSoftplus": "Softplus",
    "FlexSoftsign": "Softsign", "FlexSub": "Sub", "FlexTan": "Tan",
}
# fmt: on


@translates(*_SAME_IN_ONNX)
def same_in_onnx(op: OpContext) -> Value:
    return fused(op, op.emit(_SAME_IN_ONNX[op.type], *op.inputs()))


@translates("MUL")
def multiply(op: OpContext) -> Value:
    if op.tensor(0).is_complex:
        return signal.multiply(op)
    return fused(op, op.emit("And" if op[0].dtype == bool else "Mul", op[0], op[1]))


@translates("ADD_N")
def add_n(op: OpContext) -> Value:
    return reduce(lambda total, term: op.emit("Add", total, term), op.inputs())


@translates("SQUARE")
def square(op: OpContext) -> Value:
    return op.emit("Mul", op[0], op[0])


@translates("SQUARED_DIFFERENCE")
def squared_difference(op: OpContext) -> Value:
    difference = op.emit("Sub", op[0], op[1])
    return op.emit("Mul", difference, difference)


@translates("RSQRT", "STABLEHLO_RSQRT")
def rsqrt(op: OpContext) -> Value:
    return op.emit.rsqrt(op[0])


_WHOLE_OPS = {"ATAN2": "Atan2", "NOT_EQUAL": "NotEqual"}
_WHOLE_OPS |= {f"Flex{name}": name for name in ("Erfc", "Expm1", "IsFinite", "Log1p")}


@translates(*_WHOLE_OPS)
def whole_op(op: OpContext) -> Value:
    return op.emit.function(_WHOLE_OPS[op.type], *op.inputs())


@translates("FLOOR_DIV")
def floor_div(op: OpContext) -> Value:
    return op.emit.floor_divide(op[0], op[1], is_float=op[0].dtype.kind == "f")


@translates("FLOOR_MOD")
def floor_mod(op: OpContext) -> Value:
    return op.emit.floor_mod(op[0], op[1], is_float=op[0].dtype.kind == "f")


@translates("RIGHT_SHIFT")
def right_shift(op: OpContext) -> Value:
    emit = op.emit
    if op[0].dtype.kind == "u":
        return emit("BitShift", op[0], op[1], direction="RIGHT")
    divisor = emit("Pow", emit.constant(2), emit.cast(op[1], np.int64))  # BitShift takes no signed numbers
    return emit.floor_divide(emit.cast(op[0], np.int64), divisor, is_float=False)


@translates("SELECT", "SELECT_V2", "STABLEHLO_SELECT")
def select(op: OpContext) -> Value:
    condition, *choices = op[0], op[1], op[2]
    if op.type == "SELECT" and condition.rank == 1 < choices[0].rank:  # it picks whole rows
        condition = op.emit("Unsqueeze", condition, range(1, choices[0].rank))
    if choices[0].dtype in (bool, np.int8, np.int16):  # onnxruntime has no kernel for these
        choices = [op.emit.cast(choice, np.int32) for choice in choices]
    return op.emit("Where", condition, *choices)


@translates("CAST", "STABLEHLO_CONVERT")
def cast(op: OpContext) -> Value:
    value, source, target = op.stored(0), op.tensor(0), op.operator.outputs[0]
    if source.is_complex and not target.is_complex:
        value = complex_numbers.split(op.emit, value).real
    value = op.emit.cast(value, tensor_data.graph_dtype(target.dtype))
    return complex_numbers.join(op.emit, value) if target.is_complex and not source.is_complex else value


@translates("QUANTIZE", "DEQUANTIZE")
def change_encoding(op: OpContext) -> Value:
    """Reading the input and storing the output do all the work."""
    source, target = op.tensor(0).quantization, op.operator.outputs[0].quantization
    only_widens = (
        source
        and target
        and op.operator.outputs[0].dtype == "int32"
        and np.array_equal(source.scale, target.scale)
        and np.array_equal(source.zero_point, target.zero_point)
    )
    return op.stored(0) if only_widens else op[0]


@translates("DENSIFY")
def densify(op: OpContext) -> Value:
    """Sparse constants are made dense as they are read."""
    return op.stored(0)


@translates("FAKE_QUANT")
def fake_quant(op: OpContext) -> Value:
    low, high, bits = op.option("min"), op.option("max"), op.option("numBits")
    if op.option("narrowRange") or bits > 16:
        raise UnsupportedError("it has a range that QuantizeLinear lacks")
    require(bits > 0 and high > low, "its range is empty")
    levels = 2**bits - 1
    scale = (high - low) / levels
    zero_point = int(np.clip(np.floor(0.5 - low / scale), 0, levels))
    value = op[0] if bits in (8, 16) else op.emit("Clip", op[0], -zero_point * scale, (levels - zero_point) * scale)
    grid = Quantization(np.array(scale, np.float32), np.array(zero_point))
    stored = quantization.quantize(op.emit, value, grid, np.dtype(np.uint8 if bits <= 8 else np.uint16))
    return quantization.dequantize(op.emit, stored, grid)


@translates("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL", "FlexRandomUniform", "FlexRandomStandardNormal")
def random(op: OpContext) -> Value:
    op.translation.why_not_comparable = "the model draws random numbers"
    if op.type == "MULTINOMIAL":
        return op.emit("Multinomial", op[0], sample_size=op.ints(1, 1)[0])
    like = op.emit("ConstantOfShape", op.vector(0))
    return op.emit("RandomUniformLike" if "UNIFORM" in op.type.upper() else "RandomNormalLike", like)
