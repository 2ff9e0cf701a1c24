"""Work whose result is read only for its shape is not needed. Keras runs a masked recurrence once to learn one."""

from __future__ import annotations

from onnxflops._passes.canonical.editor import Editor
from onnxflops._trace.dataflow import live_nodes
from onnxflops_ir.graph import Node, Tensor, data_inputs
from onnxflops_ir.values import first_measured


def drop_shape_only_work(editor: Editor) -> None:
    graph = editor.graph
    if not [node for node in graph.nodes if node.record.shape_only_inputs]:
        return
    if graph.measured_at or first_measured(graph.nodes):  # then it may take the work to know the shape
        return
    for node in set(live_nodes(graph)).intersection(editor.working_nodes()).difference(live_nodes(graph, _needed)):
        editor.make_free(node, "only the shape of its result is used")


def _needed(node: Node) -> list[Tensor]:
    return data_inputs(node) if all(tensor.dims is not None for tensor in node.inputs) else node.inputs
