"""Importing this package registers every cost rule."""

from onnxflops._ops import (  # noqa: F401
    activation,
    attention,
    canonical,
    classical,
    convolution,
    einsum,
    elementwise,
    loss,
    matmul,
    microsoft,
    movement,
    normalization,
    pooling,
    recurrent,
    reduction,
    resampling,
    selection,
    signal,
    tensorflow,
    tflite,
)
from onnxflops._ops.registry import RULES

__all__ = ["RULES"]
