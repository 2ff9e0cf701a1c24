"""Activations, on their own and fused into other operators, and normalizations."""

from __future__ import annotations

from ai_edge_litert.schema_py_generated import ActivationFunctionType as Activation

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.tflite.emitter import Emitter, Value
from onnxflops_converters.tflite.operators import translates
from onnxflops_converters.tflite.scope import OpContext

_CLIPS = {"RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}
ONNX_ACTIVATIONS = {Activation.RELU: "Relu", Activation.TANH: "Tanh"}
_FUSED_CLIPS = {Activation.RELU6: "RELU6", Activation.RELU_N1_TO_1: "RELU_N1_TO_1"}


def activate(emit: Emitter, value: Value, activation: int) -> Value:
    if activation in ONNX_ACTIVATIONS:
        return emit(ONNX_ACTIVATIONS[activation], value)
    if activation in _FUSED_CLIPS:
        return emit("Clip", value, *_CLIPS[_FUSED_CLIPS[activation]])
    if activation != Activation.NONE:
        raise UnsupportedError(f"its fused activation {activation} has no ONNX form")
    return value


def fused(op: OpContext, value: Value) -> Value:
    return activate(op.emit, value, op.option("fusedActivationFunction"))


@translates(*_CLIPS)
def clip(op: OpContext) -> Value:
    return op.emit("Clip", op[0], *_CLIPS[op.type])


@translates("LEAKY_RELU")
def leaky_relu(op: OpContext) -> Value:
    return op.emit("LeakyRelu", op[0], alpha=float(op.option("alpha")))


@translates("GELU")
def gelu(op: OpContext) -> Value:
    return op.emit("Gelu", op[0], approximate="tanh" if op.option("approximate") else "none")


@translates("SOFTMAX")
def softmax(op: OpContext) -> Value:
    beta = op.option("beta", 1.0)
    return op.emit("Softmax", op[0] if beta == 1 else op.emit("Mul", op[0], beta), axis=-1)


@translates("L2_NORMALIZATION")
def l2_normalization(op: OpContext) -> Value:
    return fused(op, op.emit("LpNormalization", op[0], axis=-1, p=2))


@translates("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(op: OpContext) -> Value:
    size = 2 * op.option("radius") + 1
    alpha, beta, bias = (float(op.option(name)) for name in ("alpha", "beta", "bias"))
    # ONNX divides alpha by the window's size.
    result = op.emit("LRN", op.emit.channels_first(op[0]), size=size, alpha=alpha * size, beta=beta, bias=bias)
    return op.emit.channels_last(result)
