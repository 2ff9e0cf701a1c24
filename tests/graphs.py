"""Small ONNX models for tests, written in ONNX's text syntax."""

import numpy as np
import onnx
import onnx.parser

import onnxflops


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


def dense(path, features=8, units=4):
    """Save a model of features × units MACs and as many parameters."""
    text = f"(float[1,{features}] x) => (float[1,{units}] y) {{ [fc] y = MatMul(x, w) }}"
    onnx.save(model(text, w=(features, units)), path, format="protobuf")
    return path


def chain(names):
    """The report of layers with these names, each of 16 MACs and 16 parameters."""
    nodes = " ".join(f"t{index + 1} = MatMul(t{index}, w{index})" for index in range(len(names)))
    proto = model(
        f"(float[1,4] t0) => (float[] t{len(names)}) {{ {nodes} }}", **{f"w{i}": (4, 4) for i in range(len(names))}
    )
    for node, name in zip(proto.graph.node, names, strict=True):
        node.name = name
    return onnxflops.count(proto)


def with_unknown_op():
    return model("(float[1,8] x) => (float[1,4] y) { h = MatMul(x, w)  [odd] y = custom.Mystery(h) }", w=(8, 4))


def endless_loop():
    text = """(float[1] x) => (float[1] y) {
        y = Loop("", yes, x) <body = step (int64 i, bool go, float[1] h) => (bool more, float[1] next) {
            next = Relu(h)  more = Greater(i, minus) }>
    }"""
    return model(text, yes=np.array(True), minus=np.int64(-1))
