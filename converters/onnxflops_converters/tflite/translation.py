"""What the translation of one file gathers across its subgraphs: weights, state and remarks."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np

from onnxflops_converters.tflite import tensor_data
from onnxflops_converters.tflite.emitter import Value, stored_constant
from onnxflops_converters.tflite.model import Array, LiteTensor, Model, Operator, Subgraph
from onnxflops_ir.builder import Namespace
from onnxflops_ir.dtypes import bytes_of
from onnxflops_ir.names import STATE_PREFIX
from onnxflops_ir.network import Input, Weight
from onnxflops_ir.origin import LayerPath


@dataclass
class Translation:
    model: Model
    main: Subgraph
    layers: dict[Operator, LayerPath]
    resized: bool  # a size that the file fixes was changed, so no stored shape holds
    has_stored_inputs: bool  # the inputs have the very shapes that the file stores
    names: Namespace = field(default_factory=Namespace)
    weights: dict[str, Weight] = field(default_factory=dict)
    weightless: list[Value] = field(default_factory=list)
    states: dict[Hashable, tuple[Value, Input]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    why_not_comparable: str = ""
    unclipped_lstms: set[tuple[int, int]] = field(default_factory=set)  # by subgraph and operator
    opaque: set[Operator] = field(default_factory=set)
    values: dict[LiteTensor, Value] = field(default_factory=dict)  # of every subgraph's inputs and results
    operator_behind: dict[str, Operator] = field(default_factory=dict)  # of the main subgraph, by ONNX tensor
    _constants: dict[Hashable, Value] = field(default_factory=dict)

    def constant(self, tensor: LiteTensor) -> Value:
        """The tensor as an initializer. Subgraphs that share a weight each have a tensor on the same buffer."""
        scale = tensor.quantization.scale.tobytes() if tensor.quantization else None
        place = (tensor.buffer, tensor.external_buffer)
        key = (place, tensor.shape, tensor.dtype, scale) if tensor.stored is not None or tensor.is_external else tensor
        if key not in self._constants:
            name = tensor.name.split(";")[-1] or f"tensor_{tensor.index}"
            if tensor.is_external:
                value = Value(
                    self.names.unique(name), tensor_data.graph_dtype(tensor.dtype), tensor.shape, source=tensor
                )
                self.weightless.append(value)
                self.why_not_comparable = "the weights are not in the file"
            else:
                value = stored_constant(self.names, name, tensor_data.decode(tensor), tensor)
            if tensor.has_unknown_encoding:
                self.why_not_comparable = f"'{name}' is quantized in a way that the conversion does not reproduce"
            self._constants[key] = value
        return self._constants[key]

    def record_constant(self, value: Value, reader: Operator) -> None:
        """Note what may be a weight, under the layer that first reads it."""
        tensor = value.source
        if tensor is None or value.name in self.weights or not (tensor.is_float or tensor.quantization):
            return
        self.weights[value.name] = Weight(
            name=value.name,
            layer="/".join(self.layers[reader]),
            elements=tensor.size,
            dtype=tensor.dtype,
            stored_bytes=bytes_of(tensor.size, tensor.dtype) if tensor.stored is None else len(tensor.stored),
            tensors=(value.name,),
            path=self.layers[reader],
        )

    def state(self, key: Hashable, name: str, initial: Array) -> Value:
        """The graph input for what the model keeps between invocations. As a constant, work on it would be free."""
        if key not in self.states:
            value = Value(self.names.unique(STATE_PREFIX + name), initial.dtype, initial.shape)
            self.states[key] = value, Input(value.name, initial.shape, initial.dtype.name, value=initial)
        return self.states[key][0]

    def zero_state(self, key: Hashable, tensor: LiteTensor) -> Value:
        initial = np.zeros_like(tensor_data.decode(tensor))
        if tensor.quantization and tensor.dtype == "int8":  # as LiteRT resets it
            initial[...] = tensor.quantization.zero_point
        return self.state(key, tensor.name.split(";")[0] or f"tensor_{tensor.index}", initial)
