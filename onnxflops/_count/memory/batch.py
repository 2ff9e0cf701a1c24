"""Which axis of a graph's first input holds the samples."""

from __future__ import annotations

from onnxflops._trace.prepared import PreparedModel
from onnxflops_ir.graph import Graph, Shape


def batch_axis_of(prepared: PreparedModel, graph: Graph) -> int | None:
    """None for a model that takes a single sample, as Equinox's do: its outputs lack that axis."""
    first = next((item for item in prepared.inputs if item.shape), None)
    if first is None or (len(first.shape) == 1 and "float" in first.dtype):
        return None
    declared = prepared.main.declared.get(first.name)
    names = [str(dim.dim_param).lower() for dim in declared.tensor_type.shape.dim] if declared else []
    axis = next((axis for axis, name in enumerate(names) if "batch" in name), int(_is_time_first(graph, first.shape)))
    outputs = [x.shape for x in graph.results() if x.dims and not x.constant]
    return axis if not outputs or any(first.shape[axis] in shape for shape in outputs) else None


def _is_time_first(graph: Graph, shape: Shape) -> bool:
    """ONNX's recurrent ops take the batch second, so an input that reaches one unswapped has it there too."""
    recurrent = (node for node in graph.nodes if node.record.family == "recurrent" and not node.domain)
    sizes = next((node.inputs[0].dims for node in recurrent if not node.attribute("layout")), None)
    return sizes is not None and sizes[:2] == shape[:2] and shape[0] != shape[1]
