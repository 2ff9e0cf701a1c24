"""From recorded events to ONNX nodes. Importing this package registers every translator."""

from onnxflops_converters.pytorch.translation import (  # noqa: F401
    complex_numbers,
    indexing,
    movement,
    norms,
    pointwise,
    products,
    quantized,
    recurrent,
    reductions,
    spatial,
    views,
)
