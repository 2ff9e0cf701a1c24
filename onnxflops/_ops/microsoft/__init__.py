"""Records for onnxruntime's com.microsoft domain. A fused or quantized op costs what the ops that it replaces do."""

from onnxflops._ops.microsoft import attention, experts, matmul, movement, pointwise, spatial  # noqa: F401
