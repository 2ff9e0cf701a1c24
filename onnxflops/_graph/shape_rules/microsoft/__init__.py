"""Shape rules for onnxruntime's com.microsoft domain, which ONNX's inference does not know."""

from onnxflops._graph.shape_rules.microsoft import attention, matmul, pointwise, spatial  # noqa: F401
