"""One interface over the runtimes that validation compares."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import onnx

from onnxflops._onnx import runtime
from onnxflops._onnx.load import OnnxModel
from onnxflops_ir.errors import ModelError
from onnxflops_ir.graph import Array


class Runner(Protocol):
    @property
    def runtime(self) -> str: ...

    @property
    def inner_tensors(self) -> Sequence[str]:
        """What `run` can give besides the outputs, in graph order."""

    def run(self, feeds: Mapping[str, Array], tensors: Sequence[str]) -> list[Array]:
        """Raises ModelError if the model cannot run."""


class OnnxRunner:
    """Runs without optimisations, which would change what a quantized graph computes, and bfloat16 as float32."""

    runtime = "onnxruntime"

    def __init__(self, model: OnnxModel) -> None:
        self._model = model
        self._sessions: dict[tuple[str, ...], Any] = {}

    @cached_property
    def _weights(self) -> dict[str, Array]:
        return {name: _widened(read()) for name, read in self._model.held.items()}

    @property
    def inner_tensors(self) -> Sequence[str]:
        return [name for node in self._model.proto.graph.node for name in node.output]

    def run(self, feeds: Mapping[str, Array], tensors: Sequence[str]) -> list[Array]:
        try:
            if tuple(tensors) not in self._sessions:
                self._sessions[tuple(tensors)] = self._open(tensors)
            session = self._sessions[tuple(tensors)]
            return list(
                session.run(
                    list(tensors),
                    runtime.feeds_for(
                        session, {name: _widened(array) for name, array in (self._weights | dict(feeds)).items()}
                    ),
                )
            )
        except Exception as error:  # onnxruntime's errors share no base class
            raise ModelError(f"onnxruntime cannot run the ONNX graph: {runtime.summary_of(error)}") from None

    def _open(self, tensors: Sequence[str]) -> Any:
        def add_outputs(proto: onnx.ModelProto) -> None:
            _widen(proto.graph)
            known = {item.name for item in proto.graph.output}
            proto.graph.output.extend(onnx.ValueInfoProto(name=n) for n in dict.fromkeys(tensors) if n not in known)

        options = runtime.session_options(optimize=False)
        options.enable_mem_pattern = False  # planning pays only over many runs
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # the original needs the cores next
        return runtime.open_model(self._model, options, add_outputs)


def _widened(array: Array) -> Array:
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def _widen(graph: onnx.GraphProto) -> None:
    """onnxruntime has few bfloat16 kernels for the CPU."""
    narrow, wide = onnx.TensorProto.BFLOAT16, onnx.TensorProto.FLOAT
    tensors = list(graph.initializer)
    for item in (*graph.input, *graph.output, *graph.value_info):
        if item.type.tensor_type.elem_type == narrow:
            item.type.tensor_type.elem_type = wide
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.name in ("to", "dtype") and attribute.i == narrow:
            attribute.i = wide
        elif attribute.type == attribute.TENSOR:
            tensors.append(attribute.t)
        elif attribute.type == attribute.GRAPH:
            _widen(attribute.g)
    for tensor in tensors:
        if tensor.data_type == narrow and tensor.data_location != tensor.EXTERNAL:
            tensor.CopyFrom(onnx.numpy_helper.from_array(_widened(onnx.numpy_helper.to_array(tensor)), tensor.name))
