"""Small ONNX models for tests, written in ONNX's text syntax."""

import numpy as np
import onnx
import onnx.parser


def model(text, opset=18, **weights):
    """`text` is `(inputs) => (outputs) { nodes }`. A weight is an array, or a shape to fill with seeded floats."""
    imports = f'"" : {opset}, "com.microsoft" : 1, "custom" : 1'
    proto = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> main {text}")
    random = np.random.default_rng(0)
    for name, weight in weights.items():
        array = random.normal(size=weight).astype(np.float32) if isinstance(weight, tuple) else np.asarray(weight)
        proto.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return proto


def ints(*values):
    return np.array(values, np.int64)


def scalar(value):
    return np.array(value, np.float32)
