"""From any PyTorch model to its Conversion."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

import torch

from onnxflops_converters.common.conversion import PYTORCH_DOMAIN, Conversion, Weight
from onnxflops_converters.common.errors import ConversionError, our_fault
from onnxflops_converters.common.inputs import InputRequest
from onnxflops_converters.common.onnx_graphs import all_nodes
from onnxflops_converters.pytorch.exported import Exported, from_exported_program
from onnxflops_converters.pytorch.exported_inputs import trace_exported
from onnxflops_converters.pytorch.isolation import inference
from onnxflops_converters.pytorch.lowering import lower, source_of, stored_name
from onnxflops_converters.pytorch.modules import trace_module
from onnxflops_converters.pytorch.original import TorchOriginal
from onnxflops_converters.pytorch.program import Tensors
from onnxflops_converters.pytorch.tensors import dtype_name
from onnxflops_converters.pytorch.tracing import Traced

_MOST_STORED_BYTES = 2**31 - 2**26  # protobuf's limit, less room for the nodes
_MOST_SMALL_ELEMENTS = 256  # a tensor this small may hold sizes or indices that shapes depend on


def convert(model: Any, request: InputRequest, example_inputs: Any) -> Conversion:
    with inference():
        if isinstance(model, torch.export.ExportedProgram):
            model = from_exported_program(model)
        traced = (trace_exported if isinstance(model, Exported) else trace_module)(model, request, example_inputs)
    weightless, why = _weightless(traced.program.stored)
    try:
        lowered = lower(traced, weightless)
    except Exception as error:
        raise ConversionError(
            f"The traced model cannot be written as ONNX: {our_fault(error)}. "
            "Count its submodules to find the part at fault."
        ) from error
    graph = lowered.model.graph
    weightless_inputs = tuple(item.name for item in graph.input[len(traced.inputs) :])
    bugs = [node.doc_string for node in all_nodes(graph.node) if node.domain == PYTORCH_DOMAIN and node.doc_string]
    return Conversion(
        lowered.model,
        "pytorch",
        traced.program.inputs,
        tuple(_weights(traced, {*weightless_inputs, *(tensor.name for tensor in graph.initializer)})),
        weights_from_framework=True,
        original=None if why else TorchOriginal(traced, lowered),
        why_no_original=why,
        weightless_inputs=weightless_inputs,
        layer_separator=".",
        notes=(*traced.program.notes, *bugs),
    )


def _weightless(stored: Tensors) -> tuple[set[str], str]:
    """The tensors whose values stay out of the ONNX model, and why, if there are any."""
    absent = {name for name, x in stored.items() if x.is_meta or isinstance(x, torch._subclasses.FakeTensor)}
    size = sum(map(_bytes, stored.values()))
    if not absent and size <= _MOST_STORED_BYTES:
        return set(), ""
    large = {name for name, x in stored.items() if x.is_floating_point() and x.numel() > _MOST_SMALL_ELEMENTS}
    if sum(_bytes(x) for name, x in stored.items() if name not in large | absent) > _MOST_STORED_BYTES:
        large = {name for name, x in stored.items() if x.numel() > _MOST_SMALL_ELEMENTS}
    if absent:
        return absent | large, "the model is on the meta device, so it has no weights to run with"
    return large, f"the weights take {size / 1e9:.1f} GB, and an ONNX model in memory holds at most 2 GB"


def _bytes(tensor: Any) -> int:
    return int(tensor.numel() * tensor.element_size())


def _weights(traced: Traced, in_graph: Collection[str]) -> Iterator[Weight]:
    placeholders = traced.module.graph.find_nodes(op="placeholder")
    for (name, tensor), placeholder in zip(traced.program.stored.items(), placeholders, strict=False):
        if name in traced.program.parameters:
            # The root module has no row of its own, so its parameters go with the op that reads them.
            readers = [source_of(node).layer for node in placeholder.users if node.op == "call_function"]
            onnx_name = stored_name(name, traced.inputs)
            layer = name.rpartition(".")[0] or next(iter(readers), name)
            yield Weight(
                name,
                layer,
                tensor.numel(),
                dtype_name(tensor.dtype),
                _bytes(tensor),
                trainable=tensor.requires_grad,
                tensors=(onnx_name,) if onnx_name in in_graph else (),
                path=tuple(layer.split(".")),
            )
