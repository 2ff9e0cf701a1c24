"""Keras 2 and 3: `.keras` and `.h5` files, and models in memory."""

from onnxflops_converters.tensorflow.keras.files import convert_file
from onnxflops_converters.tensorflow.keras.models import convert_model

__all__ = ["convert_file", "convert_model"]
