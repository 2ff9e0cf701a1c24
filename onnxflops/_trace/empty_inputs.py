"""A size of zero has a meaning for a cache, which new data is joined to. Anywhere else it counts nothing."""

from __future__ import annotations

from collections.abc import Sequence

from onnxflops._onnx.validity import shape_text
from onnxflops._trace.dataflow import readers_of
from onnxflops_ir.errors import ModelError
from onnxflops_ir.graph import ABSENT, Graph, Tensor, operands_of
from onnxflops_ir.network import Input
from onnxflops_ir.record import JOINS, has_trait


def check_empty_inputs(graph: Graph, inputs: Sequence[Input]) -> None:
    emptied = {item.name for item in inputs if 0 in item.shape and 0 not in item.declared}
    for tensor in graph.inputs:
        if tensor.name in emptied and _stops_work(graph, tensor):
            raise ModelError(
                f"Input '{tensor.name}' would be empty ({shape_text(tensor.dims)}), and it is not a cache that new "
                "data is joined to. Give a size from 1 up in place of the 0."
            )


def _stops_work(graph: Graph, source: Tensor) -> bool:
    readers = readers_of(graph.nodes)
    empty, idles, is_joined = [source], False, False
    for tensor in empty:
        for node in readers[tensor]:
            record, operands = node.record, operands_of(node).values()
            if tensor in operands and any(operand.constant for operand in operands):
                return True  # a layer with weights
            results = [result for result in node.outputs if result is not ABSENT and result.dims is not None]
            empty += [result for result in results if not result.size and result not in empty]
            idles |= tensor is node.inputs[0] and record.price is not None and record.family != "free"
            is_joined |= (has_trait(node, JOINS) or record.contracts) and any(result.size for result in results)
    return idles and not is_joined
