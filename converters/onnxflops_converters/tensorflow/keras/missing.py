"""Stand-ins for layers and activations whose code is not here. Each becomes one opaque node."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from onnxflops_converters.tensorflow.graph.ops import MISSING_CLASS_ATTRIBUTE, MISSING_CONFIG_ATTRIBUTE
from onnxflops_converters.tensorflow.keras import frameworks
from onnxflops_ir.builder import plain_attributes
from onnxflops_ir.errors import ModelError

Spec = tuple[tuple[int | None, ...], str | None]  # a shape, and a type if the file records it
_COMMON_SETTINGS = frozenset({"name", "dtype", "trainable"})


@dataclass
class MissingLayer:
    class_name: str
    config: dict[str, Any]
    path: str
    stored_under: str  # where a .keras file keeps its weights
    input_shape: tuple[int | None, ...] | None = None
    outputs: dict[int, Spec] = field(default_factory=dict)  # as far as the file records them
    output_count: int = 1
    # The sizes that the file does not give, by call, output and axis. None leaves one open.
    guesses: dict[tuple[int, int, int], int | None] = field(default_factory=dict)
    calls: int = 0

    def output_specs(self, first_input: Any) -> list[Spec]:
        given = tuple(first_input.shape)
        self.calls += 1
        return [self._output_spec(index, given) for index in range(self.output_count)]

    def _output_spec(self, index: int, given: tuple[int | None, ...]) -> Spec:
        """An open size is guessed to be that of the input's same axis."""
        shape, dtype = self._recorded(index, given)
        sizes = list(shape)
        for axis, size in enumerate(given[: len(shape)]):
            if shape[axis] is None:
                sizes[axis] = self.guesses.setdefault((self.calls, index, axis), size) if axis else size
        return tuple(sizes), dtype

    def _recorded(self, index: int, given: tuple[int | None, ...]) -> Spec:
        if index not in self.outputs:
            return (None,) * len(given), None
        shape, dtype = self.outputs[index]
        if self.input_shape and shape[:1] == self.input_shape[:1] and shape:  # the batch is handed on
            shape = (None, *shape[1:])
        if self.input_shape is None or tf.TensorShape(self.input_shape[1:]).is_compatible_with(given[1:]):
            return shape, dtype
        if shape[1:] == self.input_shape[1:] and len(shape) == len(given):
            return tuple(size if size == new else None for size, new in zip(shape, given, strict=True)), dtype
        raise ModelError(
            f"The size is fixed at layer '{self.path}': its class {self.class_name} is missing, so its output is "
            "known only for the size that the model was saved with."
        )


def _opaque(class_name: str, config: dict[str, Any], inputs: Sequence[Any], outputs: Sequence[Spec]) -> list[Any]:
    plain = {key: value for key, value in plain_attributes(config).items() if key not in _COMMON_SETTINGS}
    shapes = [tf.TensorShape(shape).as_proto() for shape, _ in outputs]
    value = tf.compat.v1.AttrValue
    marks = {
        MISSING_CLASS_ATTRIBUTE: value(s=class_name.encode()),
        MISSING_CONFIG_ATTRIBUTE: value(s=json.dumps(plain).encode()),
        "_output_shapes": value(list=value.ListValue(shape=shapes)),
    }
    dtypes = [tf.as_dtype(dtype or inputs[0].dtype) for _, dtype in outputs]
    # Any op with free inputs and outputs would do: it is never run.
    with tf.compat.v1.get_default_graph()._attr_scope(marks):
        results = tf.raw_ops.PyFuncStateless(input=list(inputs), token="", Tout=dtypes)
    for result, (shape, _) in zip(results, outputs, strict=True):
        result.set_shape(shape)
    return list(results)


def activation(name: str) -> Any:
    def apply(tensor: Any) -> Any:
        return _opaque(name, {}, [tensor], [(tuple(tensor.shape), None)])[0]

    return tf.autograph.experimental.do_not_convert(apply)


def layer_class(keras: Any, missing: MissingLayer) -> Any:
    def initialise(self: Any, **kwargs: Any) -> None:
        keras.layers.Layer.__init__(self, **kwargs)
        self.supports_masking = True
        if frameworks.is_keras_3(keras):
            self._allow_non_tensor_positional_args = True

    def call(self: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        tensors = [item for item in tf.nest.flatten((inputs, args, kwargs)) if tf.is_tensor(item)]
        results = _opaque(missing.class_name, missing.config, tensors, missing.output_specs(tensors[0]))
        return results if len(results) > 1 else results[0]

    def compute_output_shape(self: Any, input_shape: Any) -> Any:
        return missing.output_specs(tf.TensorSpec(input_shape))[0][0]

    members = {
        "__init__": initialise,
        "stands_for": missing.class_name,
        "call": tf.autograph.experimental.do_not_convert(call),
    }
    if not frameworks.is_keras_3(keras):
        members["compute_output_shape"] = compute_output_shape
    return type("StandIn", (keras.layers.Layer,), members)
