"""From equations to ONNX nodes. Importing this package registers every translator."""

from onnxflops_converters.jax.translation import (  # noqa: F401
    control_flow,
    indexing,
    movement,
    pointwise,
    products,
    random,
    reductions,
    resizing,
    windows,
)
from onnxflops_converters.jax.translation.emitter import Emitter, described
from onnxflops_converters.jax.translation.translate import translate

__all__ = ["Emitter", "described", "translate"]
