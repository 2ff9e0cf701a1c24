"""The other tools' own figures, and ours brought to them by what the notes say."""

import re

from onnx import TensorProto, helper

import onnxflops
from onnxflops_ir.file_origins import metadata_of
from onnxflops_ir.graph import TENSORFLOW
from onnxflops_ir.origin import Origin


def count(model, convention="default", **options):
    return onnxflops.count(model, convention=convention, validate=False, cache=False, **options)


def noted(report, phrase):
    return sum(int(found.replace(",", "")) for note in report.notes for found in re.findall(phrase, note))


def missed(report):
    return noted(report, r"includes ([\d,]+) FLOPs")


def on_constants(report):
    return noted(report, r"adds at least ([\d,]+) FLOPs")


def traced(function, *shapes):
    import tensorflow as tf

    return tf.function(function, autograph=False).get_concrete_function(*map(tf.TensorSpec, shapes))


def opaque(op, shape, result, **attributes):
    """A model of one TensorFlow op, as a conversion would leave it."""
    node = helper.make_node(op, ["x"], ["y"], domain=TENSORFLOW, **attributes)
    helper.set_metadata_props(node, metadata_of(Origin("tensorflow", op, "node", ("layer",))))
    x, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, dims) for name, dims in (("x", shape), ("y", result))
    )
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid(TENSORFLOW, 1)]
    return helper.make_model(helper.make_graph([node], "main", [x], [y]), opset_imports=opsets)


def profile(graph):
    """tf.profiler's FLOPs by op type."""
    import tensorflow as tf

    builder = tf.compat.v1.profiler.ProfileOptionBuilder
    options = builder(builder.float_operation()).with_empty_output().build()
    node, flops = tf.compat.v1.profiler.profile(graph, cmd="op", options=options), {}
    while node.children:
        node = node.children[0]
        flops[node.name] = node.float_ops
    return flops
