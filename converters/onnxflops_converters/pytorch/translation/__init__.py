"""From recorded events to ONNX nodes. Importing this package registers every translator."""

from onnxflops_converters.pytorch.translation import (  # noqa: F401
    backward_layers,
    backward_lstm,
    backward_products,
    backward_spatial,
    complex_numbers,
    gpu_kernels,
    indexing,
    losses,
    movement,
    norms,
    optimizers,
    pointwise,
    products,
    quantized,
    recurrent,
    reductions,
    spatial,
    views,
)
