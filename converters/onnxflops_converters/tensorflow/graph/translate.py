"""Walk TensorFlow ops in order, and emit ONNX for each."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from onnxflops_converters.common.errors import InputSizeError, UnsupportedError, first_line
from onnxflops_converters.tensorflow.graph import (
    control_flow,
    dropout,
    handlers,
    harmless,
    joined_lists,
    lists,
    opaque,
    spectral,
    variables,
)
from onnxflops_converters.tensorflow.graph.builder import Item, TfBuilder, TfValue, Variable, expect, is_small
from onnxflops_converters.tensorflow.graph.ops import MISSING_CLASS_ATTRIBUTE, FunctionBody, TfOp, node_of, port_of
from onnxflops_converters.tensorflow.graph.tf2onnx_ops import Tf2Onnx
from onnxflops_converters.tensorflow.internals import context, execute, op_def_registry
from onnxflops_ir.errors import ModelError, our_fault

_PASS_THROUGH = frozenset({"Identity", "IdentityN", "PreventGradient", "Snapshot", "RefIdentity"})
_CHECKS = (
    frozenset({"CheckNumerics", "CheckNumericsV2", "EnsureShape", "PlaceholderWithDefault"}) | harmless.LOGGING_TYPES
)
_NO_RESULT = frozenset({"NoOp", "Assert", "PrintV2"})
_FUSED_BATCH_NORMS = frozenset({"FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"})
_FORWARD_CONVOLUTIONS = {
    "Conv2DBackpropInput": "Conv2D",
    "Conv3DBackpropInputV2": "Conv3D",
    "DepthwiseConv2dNativeBackpropInput": "DepthwiseConv2dNative",
}
_STRUCTURAL = lists.HANDLERS | variables.HANDLERS


class Translator:
    def __init__(self, builder: TfBuilder, main: FunctionBody, found_shapes: Mapping[str, tuple[int, ...]]) -> None:
        """`found_shapes` has, by tensor, the shapes that were found by running the graph."""
        self.builder = builder
        self._found_shapes = found_shapes
        builder.joined_lists = joined_lists.makers(main)
        self.constants: dict[str, TfOp] = {}  # the Const op behind an initializer
        self.sources: dict[Any, TfOp] = {}  # by their counterparts in the scratch graph
        self._tf2onnx = Tf2Onnx(builder)
        self._ports_read: dict[str, list[int]] = {}
        for tensor in sorted(main.tensors_read(), key=port_of):
            self._ports_read.setdefault(node_of(tensor), []).append(port_of(tensor))

    def run(self, body: FunctionBody, items: MutableMapping[str, Item]) -> list[Item]:
        """Translate the ops, given the tensors in `items`, and add theirs to it."""
        caller = self.builder.op
        try:
            for op in body.ops:
                self.builder.op = op
                outputs = self._translate(op, [_look_up(items, name, op.name) for name in op.inputs], items)
                for port, item in outputs.items():
                    items[f"{op.name}:{port}"] = self._sized(item, self._found_shapes.get(f"{op.name}:{port}"))
        finally:
            self.builder.op = caller
        return [_look_up(items, name, "the output") for name in body.results]

    def _sized(self, item: Item, shape: tuple[int, ...] | None) -> Item:
        if shape is None or not isinstance(item, TfValue) or item.tensor.shape.is_fully_defined():
            return item
        builder = self.builder
        return builder.value(builder("Reshape", item, [*shape], allowzero=1), item.dtype, shape)

    def _translate(self, op: TfOp, inputs: list[Item], items: MutableMapping[str, Item]) -> Mapping[int, Item]:
        def call(body: FunctionBody, arguments: Sequence[Item]) -> list[Item]:
            return self.run(body, ChainMap(dict(zip(body.parameters, arguments, strict=True)), items))

        ports = self._ports_read.get(op.name, [])
        if op.type in _PASS_THROUGH or op.type in _CHECKS:
            return dict(enumerate(inputs))
        if op.type == "StopGradient":
            return {0: self._without_gradient(inputs[0])}
        if op.type in _NO_RESULT:
            return {}
        if op.type == "Const":
            return {0: self._constant(op)}
        written = variables.written_by(self.builder, op, items)
        if written and not op.bodies and isinstance(inputs[0], TfValue):
            return {0: self._write_reference(op, written[0], inputs[1:])}
        try:
            if op.bodies:
                return dict(enumerate(control_flow.translate(self.builder, op, inputs, written, call)))
            if op.type in _STRUCTURAL:
                results = _STRUCTURAL[op.type](self.builder, *lists.operands(op, inputs))
                return dict(enumerate(results if isinstance(results, list) else [results]))
        except Exception as error:
            return opaque.emit(self.builder, op, inputs, ports, reason=_why_opaque(error), written=written)
        values = [item for item in inputs if isinstance(item, TfValue)]
        signature = op_def_registry.get(op.type)
        is_foreign = signature is None or MISSING_CLASS_ATTRIBUTE in op.attr
        if len(values) < len(inputs) or is_foreign or op.type.startswith(("TensorArray", "TensorList")):
            return opaque.emit(self.builder, op, inputs, ports, written=written)
        return self._compute(op, signature, values, ports) if ports else {}

    def _write_reference(self, op: TfOp, variable: Variable, operands: Sequence[Item]) -> TfValue:
        """A write to a TF1 reference variable gives its new value as its result."""
        is_plain = op.type == "Assign"
        result = operands[0] if is_plain else opaque.emit(self.builder, op, [variable, *operands], [0])[0]
        variable.current = expect(TfValue, result)
        variable.is_overwritten |= is_plain
        return variable.current

    def _without_gradient(self, item: Item) -> Item:
        """An Identity whose origin is StopGradient, at which the backend ends a backward pass."""
        if isinstance(item, TfValue) and (item.dtype.is_floating or item.dtype.is_complex):
            return replace(item, name=self.builder("Identity", item))
        return item

    def _constant(self, op: TfOp) -> TfValue:
        if "value" not in op.attr:
            raise ModelError(f"The constant '{op.name}' is damaged: it has no value.")
        tensor = op.attr["value"].tensor
        try:
            dtype = tf.as_dtype(tensor.dtype)
            array = tf.make_ndarray(tensor)
        except (KeyError, TypeError, ValueError) as error:
            raise ModelError(f"The constant '{op.name}' is damaged: {first_line(error)}") from None
        if dtype.is_quantized:
            array = array.view(dtype.name.removeprefix("q"))
        value = self.builder.constant(array, op.name, dtype)
        self.constants[value.name] = op
        return value

    def _compute(self, op: TfOp, signature: Any, inputs: list[TfValue], ports: list[int]) -> Mapping[int, Item]:
        builder = self.builder
        attr = {item.name: op.attr[item.name] for item in signature.attr if item.name in op.attr}
        if op.type == "BatchNormWithGlobalNormalization":  # retired: TensorFlow no longer builds it
            return {0: handlers.global_normalization(builder, op, inputs)}
        if any(argument.is_ref for argument in signature.input_arg):  # it writes to a TF1 variable
            return opaque.emit(builder, op, inputs, ports)
        tensors = [value.tensor for value in inputs]
        try:
            scratch_op = builder.infer(op.type, tensors, attr)
            if op.type in _FORWARD_CONVOLUTIONS:
                self._check_output_size(scratch_op, inputs, attr)
        except (ValueError, TypeError, tf.errors.OpError) as error:
            if signature.HasField("deprecation") or any(value.HasField("func") for value in attr.values()):
                return opaque.emit(builder, op, inputs, ports)
            raise _misfit(op, inputs, error) from None
        self.sources[scratch_op] = op
        if ports[-1] >= len(scratch_op.outputs):
            raise ModelError(f"The graph has a dangling input: node '{op.name}' has no output {ports[-1]}.")
        if not harmless.is_harmless(op.type, attr):
            return opaque.emit(builder, op, inputs, ports, scratch_op)
        if op.type in _FUSED_BATCH_NORMS and ports[-1] > 0:
            return self._batch_norm_with_statistics(op, scratch_op, inputs, ports)
        known = _evaluate(scratch_op, inputs) if not signature.is_stateful else None
        from_switch = known is not None and any(value.from_switch for value in inputs)
        # Arithmetic on weights stays in the graph, so that the weights do too.
        if known is not None and not any(array.ndim and array.dtype.kind not in "iub" for array in known):
            return {port: replace(builder.constant(known[port], op.name), from_switch=from_switch) for port in ports}
        if unchanged := dropout.unchanged_operand(scratch_op, inputs):
            return {0: unchanged}
        try:
            names = self._emit(scratch_op, inputs, ports)
        except Exception as error:
            return opaque.emit(builder, op, inputs, ports, scratch_op, _why_opaque(error))
        values = {
            port: TfValue(name, scratch_op.outputs[port], None if known is None else known[port], from_switch)
            for port, name in zip(ports, names, strict=True)
        }
        return {port: dropout.with_bounds(scratch_op, inputs, value) for port, value in values.items()}

    def _emit(self, op: Any, inputs: list[TfValue], ports: list[int]) -> list[str]:
        is_complex = any(tensor.dtype.is_complex for tensor in (*op.inputs, *op.outputs))
        handler = (spectral if is_complex else handlers).HANDLERS.get(op.type)
        if handler and (name := handler(self.builder, op, *inputs)):
            return [name]
        if is_complex and op.type in spectral.PARTWISE:
            return spectral.partwise(self.builder, op, inputs, partial(self._emit, ports=ports))
        return self._tf2onnx.convert(op, inputs, ports)

    def _check_output_size(self, op: Any, inputs: list[TfValue], attr: Mapping[str, Any]) -> None:
        """TensorFlow checks only as it runs that the forward convolution turns that size into the input's."""
        if op.outputs[0].shape.rank is None:
            return
        shared = {name: value for name, value in attr.items() if name != "Tshape"}
        forward = self.builder.infer(_FORWARD_CONVOLUTIONS[op.type], [op.outputs[0], inputs[1].tensor], shared)
        if not forward.outputs[0].shape.is_compatible_with(inputs[2].tensor.shape):
            raise ValueError(f"Its output is stored as {op.outputs[0].shape}")

    def _batch_norm_with_statistics(
        self, op: TfOp, scratch_op: Any, inputs: list[TfValue], ports: list[int]
    ) -> Mapping[int, Item]:
        """ONNX has no form for what a backward pass reads. At inference, the mean and variance are those given."""
        if scratch_op.get_attr("is_training") or ports[-1] > 2:
            return opaque.emit(self.builder, op, inputs, ports, scratch_op)
        return {**self._compute(op, op_def_registry.get(op.type), inputs, [0]), 1: inputs[3], 2: inputs[4]}


def _why_opaque(error: Exception) -> str:
    if isinstance(error, ModelError):
        raise error
    return "" if isinstance(error, UnsupportedError) else our_fault(error)


def _look_up(items: Mapping[str, Item], tensor: str, reader: str) -> Item:
    if tensor not in items:
        raise ModelError(f"The graph has a dangling input: '{reader}' reads '{tensor}', which does not exist.")
    return items[tensor]


def _evaluate(op: Any, inputs: Sequence[TfValue]) -> list[Any] | None:
    """The op's results, if they are small and follow from shapes and constants."""
    if op.type in ("Shape", "ShapeN", "Size", "Rank"):
        if not all(value.tensor.shape.is_fully_defined() for value in inputs):
            return None
        measure: Any = {"Size": np.prod, "Rank": len}.get(op.type, tuple)
        return [np.asarray(measure(value.shape), op.outputs[0].dtype.as_numpy_dtype) for value in inputs]
    if not inputs or any(value.constant is None for value in inputs) or "Random" in op.type:
        return None
    for tensor in op.outputs:
        # Where the values decide the size, as in Where, that of the inputs bounds it.
        if not is_small(tensor.dtype, tuple(tensor.shape) if tensor.shape.is_fully_defined() else ()):
            return None
    attributes = [part for name in op.node_def.attr for part in (name, op.get_attr(name))]
    try:
        with context.eager_mode(), tf.device("CPU:0"):
            operands = [tf.constant(value.constant, value.dtype) for value in inputs]
            results = execute.execute(op.type.encode(), len(op.outputs), operands, tuple(attributes), context.context())
    except tf.errors.OpError:
        return None
    return [np.asarray(result.numpy()) for result in results]


def _misfit(op: TfOp, inputs: Sequence[TfValue], error: Exception) -> ModelError:
    reason = re.split(r" for '?\{\{node", first_line(error))[0]
    shapes = ", ".join(str(value.tensor.shape) for value in inputs)
    return InputSizeError(
        f"The graph cannot take this input shape: it is fixed at node '{op.name}' ({op.type}), which gets {shapes}. "
        f"{reason.rstrip('.')}. Give --input-shape the size that the model was made for."
    )
