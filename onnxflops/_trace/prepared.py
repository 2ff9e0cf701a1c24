"""A model made ready for the backend, whatever format it came from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod

from onnxflops._onnx.file_graph import FileGraph
from onnxflops._onnx.inference import fixed_shape
from onnxflops._onnx.load import OnnxModel
from onnxflops._report.results import ModelInfo
from onnxflops._trace.trace import trace
from onnxflops_ir import dtypes
from onnxflops_ir.graph import Graph
from onnxflops_ir.limits import MOST_EMBEDDED_BYTES, Deadline
from onnxflops_ir.network import Network
from onnxflops_ir.writing import write_model


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PreparedModel(Network):
    info: ModelInfo
    file: OnnxModel | None = None  # that `main` was read from
    # Binds the symbols in the model's stored shapes; None if a resized input made those shapes stale.
    dims: Mapping[str, int] | None = field(default_factory=dict)
    file_graph: FileGraph = field(default_factory=FileGraph)
    deadline: Deadline = field(default_factory=Deadline)

    @cached_property
    def model(self) -> OnnxModel:
        """As a runtime takes it."""
        return self.file or OnnxModel(write_model(self.main), held=self.held)

    def in_memory(self) -> PreparedModel:
        """With all the weights inside the model, so that it outlives its file or its framework."""
        if self.file:
            return replace(self, file=self.file.in_memory())
        main, declared = self.main, (self.main.declared[name] for name in self.held)
        sizes = (
            dtypes.bytes_of(prod(fixed_shape(x, {}) or ()), dtypes.name_of(x.tensor_type.elem_type)) for x in declared
        )
        read = {name: read() for name, read in self.held.items()} if sum(sizes) < MOST_EMBEDDED_BYTES else {}
        main = replace(
            main, inputs=tuple(x for x in main.inputs if x not in read), constants={**main.constants, **read}
        )
        weightless = tuple(name for name in self.weightless_inputs if name not in read)
        return replace(self, main=main, held={}, weightless_inputs=weightless)

    def trace(self) -> Graph:
        """A fresh graph of the model as written."""
        return trace(self, self.file, self.dims, self.deadline)
