"""A model made ready for the backend, whatever format it came from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from onnxflops._ir.graph import Graph
from onnxflops._ir.limits import Deadline
from onnxflops._onnx.load import OnnxModel
from onnxflops._onnx.program import Body
from onnxflops._report.results import ModelInfo
from onnxflops._trace.inputs import Input, shapes_in_file
from onnxflops._trace.resizing import check_against_old_size, check_flattening
from onnxflops._trace.trace import trace


@dataclass(frozen=True)
class Weight:
    """One parameter tensor. A tied one is listed once."""

    name: str
    layer: str
    elements: int
    dtype: str
    stored_bytes: int
    trainable: bool | None = None  # None where the format does not say
    is_statistic: bool = False  # a batch norm's moving mean or variance
    tensors: tuple[str, ...] = ()  # its names in the ONNX graph, where they are known
    path: tuple[str, ...] = ()  # `layer`, level by level


@dataclass(frozen=True)
class PreparedModel:
    info: ModelInfo
    model: OnnxModel
    main: Body
    inputs: tuple[Input, ...]
    weights: tuple[Weight, ...]
    weights_from_framework: bool
    # Binds the symbols in the model's stored shapes; None if a resized input made those shapes stale.
    dims: Mapping[str, int] | None
    weightless_inputs: tuple[str, ...] = ()
    layer_separator: str = "/"
    notes: tuple[str, ...] = ()
    deadline: Deadline = field(default_factory=Deadline)

    def trace(self) -> Graph:
        """A fresh graph of the model as written."""
        graph = self._trace_at(self.inputs)
        if any(item.resized for item in self.inputs):
            if self.info.format == "onnx":
                check_against_old_size(graph, self.inputs, shapes_in_file(self.main, self.inputs), self._trace_at)
            elif self.info.format == "tflite":  # the other converters compare the two sizes, or trace afresh
                check_flattening(graph)
        return graph

    def _trace_at(self, inputs: Sequence[Input]) -> Graph:
        return trace(
            self.model, self.main, inputs, dims=self.dims, deadline=self.deadline, weightless=self.weightless_inputs
        )
