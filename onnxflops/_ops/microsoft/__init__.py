"""Records for onnxruntime's com.microsoft domain. A fused or quantized op costs what the ops that it replaces do."""

from onnxflops._ops.microsoft import (  # noqa: F401
    attention,
    experts,
    fused_projections,
    linear_attention,
    matmul,
    movement,
    packed_attention,
    pointwise,
    spatial,
)
