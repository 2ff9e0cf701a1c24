"""Count files in this process, which spares each test an import of TensorFlow."""

import numpy as np
import tensorflow as tf

from onnxflops._api import tasks
from onnxflops._api.options import read_options
from onnxflops._api.running import user_errors


def count(model, **options):
    with user_errors():
        return tasks.count(model, read_options(**options), lambda stage: None)


def count_validated(model, **options):
    report = count(model, **options)
    assert (report.certainty, report.validation.status) == ("exact", "passed"), (report.uncounted, report.validation)
    return report


def layer_macs(report):
    return {layer.name: layer.macs for layer in report.layers if layer.macs}


def numbers(*shape):
    return np.random.default_rng(shape).normal(0, 0.5, shape).astype(np.float32)


def frozen(folder, build, name="graph.pb"):
    """Write the graph that `build` makes, with TF1's loops and conditionals."""
    tf.compat.v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            build()
    finally:
        tf.compat.v1.enable_control_flow_v2()
    tf.io.write_graph(graph, str(folder), name, as_text=name.endswith("txt"))
    return folder / name


def placeholder(*shape, name="x", dtype=tf.float32):
    return tf.compat.v1.placeholder(dtype, shape, name)
