"""TFLite files, translated from the flatbuffer straight to ONNX.

tf2onnx's reader is not used: it imports TensorFlow, cannot change an input's size, and lacks the recurrent, stateful,
sparse and 4-bit forms that deployed files hold. A direct translation also keeps each operator's identity and stored
types, and can leave any one operator opaque.
"""

from onnxflops_converters.tflite.convert import convert_file
from onnxflops_converters.tflite.runtime import latencies

__all__ = ["convert_file", "latencies"]
