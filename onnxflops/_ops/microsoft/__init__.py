"""Rules for onnxruntime's com.microsoft domain. A fused or quantized op costs what the ops that it replaces do."""

from onnxflops._ops.microsoft import attention, contraction, experts, pointwise  # noqa: F401
