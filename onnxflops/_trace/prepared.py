"""A model made ready for the backend, whatever format it came from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import prod
from typing import NamedTuple

from onnxflops._ir import dtypes
from onnxflops._ir.calls import Call
from onnxflops._ir.graph import Graph
from onnxflops._ir.limits import MOST_EMBEDDED_BYTES, Deadline
from onnxflops._onnx.file_graph import FileGraph
from onnxflops._onnx.inference import fixed_shape
from onnxflops._onnx.load import OnnxModel
from onnxflops._onnx.program import Body, compile_model
from onnxflops._report.results import ModelInfo
from onnxflops._trace.inputs import Input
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
    repacked: bool = False  # it is stored in another type than the graph holds it in
    product_type: str = ""  # the type that a repacked weight is multiplied in, if that is not the graph's


class Buffer(NamedTuple):
    """The memory of one activation, from the step that writes it to the last that reads it."""

    name: str  # in the source
    tensor: str  # in the ONNX graph
    shape: tuple[int, ...] | None  # None if it depends on the data
    dtype: str
    first: int
    last: int


class Schedule(NamedTuple):
    """The steps of one run, each by its layer, and the buffers that they use."""

    layers: tuple[str, ...]
    buffers: tuple[Buffer, ...]


@dataclass(frozen=True)
class Repeat:
    """A block that is left out of the graph, since it does exactly what another one does."""

    path: tuple[str, ...]
    like: tuple[str, ...]
    after: tuple[str, ...]  # the last block before it that is in the graph
    source_nodes: Mapping[str, str]  # its own names for the source nodes of `like`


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
    weight_bytes_known: bool = True
    weightless_inputs: tuple[str, ...] = ()
    repeats: tuple[Repeat, ...] = ()
    calls: tuple[Call, ...] | None = None  # the outermost ones, where Python ran modules
    lost_ops: frozenset[str] = frozenset()  # the kinds of source ops that left no node
    cache_tensors: frozenset[str] = frozenset()  # the inputs and outputs that are a decoder's cache, and no activations
    layer_separator: str = "/"
    cut_names: Mapping[str, str] = field(default_factory=dict)  # what --output-node calls a converted tensor
    notes: tuple[str, ...] = ()
    measured_at: str = ""  # where the source code read its data
    steady_routing: bool = False  # it read only its routers' choices, and other choices gave the same products
    only_start: bool = False  # the original gives inner tensors from the start of its run, and no outputs
    single_run: bool = False  # the graph can be validated only on the inputs' `data`
    widened: bool = False  # its original runs bfloat16 as float32
    schedule: Schedule | None = None  # of a format that fixes its operators and their order
    file_graph: FileGraph = field(default_factory=FileGraph)
    deadline: Deadline = field(default_factory=Deadline)

    def in_memory(self) -> PreparedModel:
        """With all the weights inside the model, so that it outlives its file or its framework."""
        if not self.model.held:
            return replace(self, model=self.model.in_memory())
        declared = (self.main.declared[name] for name in self.model.held)
        sizes = (
            dtypes.bytes_of(prod(fixed_shape(x, {}) or ()), dtypes.name_of(x.tensor_type.elem_type)) for x in declared
        )
        model = self.model.in_memory() if sum(sizes) < MOST_EMBEDDED_BYTES else OnnxModel(self.model.proto)
        main = compile_model(model)
        return replace(
            self, model=model, main=main, weightless_inputs=tuple(x for x in self.weightless_inputs if x in main.inputs)
        )

    def trace(self) -> Graph:
        """A fresh graph of the model as written."""
        return trace(
            self.model,
            self.main,
            self.inputs,
            dims=self.dims,
            deadline=self.deadline,
            weightless=self.weightless_inputs,
        )
