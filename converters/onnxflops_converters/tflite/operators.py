"""Translate a subgraph's operators in order, each by its translator or else as an opaque node."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from onnxflops_converters.common.errors import InputSizeError, UnsupportedError
from onnxflops_converters.common.inputs import format_shape
from onnxflops_converters.tflite import opaque
from onnxflops_converters.tflite.emitter import Emitter, MismatchError, Value
from onnxflops_converters.tflite.model import Operator
from onnxflops_converters.tflite.scope import OpContext, Results, Scope, Variables, require
from onnxflops_converters.tflite.tensor_data import DamagedError
from onnxflops_ir import complex_numbers
from onnxflops_ir.builder import Translators
from onnxflops_ir.errors import ModelError, our_fault
from onnxflops_ir.origin import Origin

# Each takes an OpContext, and returns the operator's outputs, as real numbers or in their stored type.
TRANSLATORS = Translators()
translates = TRANSLATORS.register
# They pass their inputs on, so a constant that they read is not thereby a weight.
_FORWARDING = frozenset({"WHILE", "STABLEHLO_WHILE", "IF", "STABLEHLO_COMPOSITE", "CALL", "ASSIGN_VARIABLE"})
_TAKE_COMPLEX = _FORWARDING | {"RFFT2D", "REAL", "IMAG", "COMPLEX_ABS", "CAST", "MUL", "FlexComplex"}
# On complex numbers, they do the same to the real and the imaginary part.
_PARTWISE = frozenset(
    {"RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "SLICE", "STRIDED_SLICE", "GATHER", "CONCATENATION", "PACK"}
    | {"UNPACK", "SPLIT", "SPLIT_V", "PAD", "TILE", "REVERSE_V2", "BROADCAST_TO", "ADD", "SUB", "SHAPE"}
)
_CALLERS = ("CALL_ONCE", "IF", "WHILE", "STABLEHLO_WHILE", "STABLEHLO_COMPOSITE", "CALL")
_IMAGE, _VOLUME, _SOME = (4,), (5,), range(1, 65)
# By operator, the ranks that its first inputs may have; None for any.
_RANKS = {
    r"(DEPTHWISE_)?CONV_2D|FlexConv2D|FlexDepthwiseConv2dNative|Convolution2DTransposeBias": (_IMAGE, _IMAGE),
    r"CONV_3D|FlexConv3D": (_VOLUME, _VOLUME),
    r"TRANSPOSE_CONV|FlexConv2DBackpropInput": ((1,), _IMAGE, _IMAGE),
    r"CONV_3D_TRANSPOSE|FlexConv3DBackpropInputV2": ((1,), _VOLUME, _VOLUME),
    r"\w+_POOL_2D|RESIZE_\w+|Max(Unp|P)ooling\w*2D|DEPTH_TO_SPACE|SPACE_TO_DEPTH|LOCAL_RESPONSE_\w+": (_IMAGE,),
    r"FULLY_CONNECTED": (None, (2,)),
    r"SVDF": ((2,), (2,), (2,)),
    r"TFLite_Detection_PostProcess": ((3,), (3,), (2,)),
    r"SPACE_TO_BATCH_ND|BATCH_TO_SPACE_ND": (range(2, 65), (1,), (2,)),
    r"PAD|PADV2|MIRROR_PAD": (None, (2,)),
    r"RFFT2D|MATRIX_SET_DIAG|REVERSE_SEQUENCE": (range(2, 65),),
    r"MATRIX_DIAG": (_SOME,),
}


def translate_subgraph(scope: Scope, inputs: Sequence[Value]) -> list[Value]:
    subgraph = scope.subgraph
    if len(inputs) != len(subgraph.inputs):
        raise DamagedError(f"subgraph {subgraph.index} is called with the wrong number of inputs")
    scope.values.update(zip(subgraph.inputs, inputs, strict=True))
    for operator in subgraph.operators:
        _add(scope, operator)
    scope.translation.values.update(scope.values)
    return [scope.stored(tensor) for tensor in subgraph.outputs]


def call_subgraph(
    op: OpContext, index: int, inputs: Sequence[Value], graph: Emitter | None = None, variables: Variables | None = None
) -> list[Value]:
    """Translate another subgraph, by default into the graph of `op`."""
    callee = op.translation.model.subgraphs[index]
    variables = op.scope.variables if variables is None else variables
    return translate_subgraph(Scope(op.translation, callee, graph or op.emit, variables), inputs)


def _add(scope: Scope, operator: Operator) -> None:
    translation = scope.translation
    place = f"{scope.subgraph.index}.{operator.index}" if scope.subgraph.index else str(operator.index)
    variant = "helper" if operator in scope.subgraph.sort_negations else ""
    origin = Origin("tflite", operator.type, f"{operator.type}:{place}", translation.layers[operator], variant=variant)
    op = OpContext(scope, operator, replace(scope.graph, origin=origin))
    given = [scope.stored(tensor) for tensor in operator.operands]
    if operator.type not in _FORWARDING:
        for value in given:
            translation.record_constant(value, operator)
    first_node = len(scope.graph.steps)
    try:
        results = op.finish(_translate(op))
    except (MismatchError, UnsupportedError) as error:
        if isinstance(error, MismatchError) and not translation.has_stored_inputs:
            raise _size_error(op, given, error) from None
        results = _opaque_instead(op, first_node, str(error))
    except (ModelError, DamagedError):
        raise
    except Exception as error:
        reason = our_fault(error)
        translation.notes.append(f"{operator.type} in layer '{origin.layer}' was not converted: {reason}.")
        results = _opaque_instead(op, first_node, reason)
    if scope.subgraph is translation.main:
        for node in scope.graph.steps[first_node:]:
            translation.operator_behind.update(dict.fromkeys(node.outputs, operator))
    scope.values.update(zip(operator.outputs, results, strict=True))
    for tensor in operator.outputs:
        scope.dequantized.pop(tensor, None)
        scope.writers[tensor] = origin


def _translate(op: OpContext) -> Results:
    translator: Callable[[OpContext], Results] | None = TRANSLATORS.get(op.type)
    if translator is None:
        raise UnsupportedError("it has no ONNX form")
    _check_operands(op)
    if op.type in _TAKE_COMPLEX or not any(tensor.is_complex for tensor in op.operator.operands):
        return translator(op)
    if op.type not in _PARTWISE:
        raise UnsupportedError("it has no ONNX form for complex numbers")
    real, imaginary = (op.one_for_each_output(translator(replace(op, part=part))) for part in (0, 1))
    parts = zip(op.operator.outputs, real, imaginary, strict=True)
    return [complex_numbers.join(op.emit, a, b) if tensor.is_complex else a for tensor, a, b in parts]


def _check_operands(op: OpContext) -> None:
    """Require what TFLite's kernels do, so that a translator can rely on it."""
    require(op.operator.outputs or op.type in (*_CALLERS, "ASSIGN_VARIABLE"), "it has no output")
    require(op.operator.operands or op.type in (*_CALLERS, "VAR_HANDLE"), "it has no input")
    if op.type in _CALLERS:  # else the default index, 0, would have the main subgraph call itself
        require(op.operator.called_subgraphs, "it names no subgraph")
    for index, allowed in enumerate(next((ranks for name, ranks in _RANKS.items() if re.fullmatch(name, op.type)), ())):
        if allowed and (dims := op.stored(index).dims) is not None:
            rank = len(dims) - op.tensor(index).is_complex
            require(rank in allowed, f"input {index} has rank {rank}")


def _opaque_instead(op: OpContext, first_node: int, reason: str) -> list[Value]:
    """Take back what the translator had added."""
    nodes, dequantized = op.scope.graph.steps, op.scope.dequantized
    dropped = {name for node in nodes[first_node:] for name in node.outputs}
    del nodes[first_node:]
    for tensor in op.operator.operands:
        if tensor in dequantized and dequantized[tensor].name in dropped:
            del dequantized[tensor]
    try:
        return op.finish(opaque.keep(op, reason=reason))
    except (MismatchError, UnsupportedError) as error:  # from undoing or redoing a quantization
        raise DamagedError(f"{op.type} has a tensor whose quantization does not fit its type or shape") from error


def _size_error(op: OpContext, given: Sequence[Value], error: MismatchError) -> ModelError:
    shapes = " and ".join(format_shape(value.dims) for value in given if value.compute is None)
    stored = " ".join(f"--input-shape {format_shape(tensor.shape)}" for tensor in op.translation.main.inputs)
    way_out = f"Count it at its own size ({stored}), or export" if op.translation.resized else "Try another, or export"
    return InputSizeError(
        f"The model cannot take this input size. In layer '{op.emit.origin.layer}', {op.type} (operator "
        f"{op.operator.index}) gets {shapes or 'constants'}, but {error}. {way_out} it again at the new size."
    )
