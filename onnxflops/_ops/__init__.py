"""Importing this package declares the ops: one record each, and one module for each family."""

from onnxflops._ops import (  # noqa: F401
    activation,
    attention,
    casts,
    convolution,
    einsum,
    elementwise,
    functions,
    loss,
    matmul,
    movement,
    normalization,
    pooling,
    recurrent,
    reduction,
    resampling,
    selection,
    signal,
    structure,
)
from onnxflops_ir.record import OPS

# Most ONNX files need none of these, so they are imported only when an op is not found.
OPS.deferred = [
    f"{__name__}.{module}" for module in ("classical", "jax", "linalg", "microsoft", "pytorch", "tensorflow", "tflite")
]
