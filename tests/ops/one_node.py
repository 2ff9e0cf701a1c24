"""Models of a single node, for tables of cases."""

from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import onnxflops


@dataclass
class Fed:
    """A graph input of any type. Its value is given to the count only if it is `known`."""

    array: np.ndarray
    known: bool = False


def floats(*shape):
    return np.random.default_rng(0).uniform(0.1, 1, shape).astype(np.float32)


def fed(dtype, *shape):
    return Fed(np.ones(shape, dtype))


class Op:
    """An input is a shape (a float input of the graph), a `Fed`, an array (a constant) or None (left out)."""

    def __init__(self, name, *inputs, outputs=1, version=None, **attributes):
        domain, _, op = name.rpartition("::")
        inputs = [Fed(floats(*item)) if isinstance(item, tuple) else item for item in inputs]
        names = ["" if item is None else f"x{index}" for index, item in enumerate(inputs)]
        named = [(name, item) for name, item in zip(names, inputs, strict=True) if name]
        self.feeds = {name: item.array for name, item in named if isinstance(item, Fed)}
        self.known = {name: item.array for name, item in named if isinstance(item, Fed) and item.known}
        results = [f"y{index}" for index in range(outputs)]
        graph = helper.make_graph(
            [helper.make_node(op, names, results, domain=domain, **attributes)],
            op,
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
                for name, array in self.feeds.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in results],
            [onnx.numpy_helper.from_array(np.asarray(item), name) for name, item in named if name not in self.feeds],
        )
        versions = {"": version or (21 if domain else onnx.defs.onnx_opset_version())} | ({domain: 1} if domain else {})
        imports = [helper.make_opsetid(*item) for item in versions.items()]
        self.model = helper.make_model(graph, opset_imports=imports, ir_version=10)

    def count(self):
        return onnxflops.count(self.model, input_values=self.known)

    def run(self):
        return onnxruntime.InferenceSession(self.model.SerializeToString()).run(None, self.feeds)


def cases(names, table):
    """Parametrize a test by a table from the names of its rows to their values."""
    return pytest.mark.parametrize(names, table.values(), ids=list(table))


def assert_cost(op, macs, others, certainty="exact"):
    report = op.count()
    assert not report.uncounted
    assert (report.totals.macs, report.totals.flops - 2 * report.totals.macs) == (macs, others)
    assert report.certainty == certainty
    return report


def assert_outputs_as_run(op, report):
    inferred = [(tuple(output.shape), output.dtype) for output in report.outputs]
    assert inferred == [(result.shape, result.dtype.name) for result in op.run()]
