"""This machine's peak compute and bandwidth, as onnxruntime reaches them in float32."""

from __future__ import annotations

import numpy as np
import onnx

from onnxflops._onnx import runtime
from onnxflops._onnx.load import OnnxModel
from onnxflops._profiling.timing import time_calls
from onnxflops_ir.graph import Array

_MATRIX_SIDE = 1024
_STREAMED_ELEMENTS = 2**25  # 128 MiB for each tensor, beyond the caches


def peak_flops_per_second(threads: int) -> float:
    matrix = np.ones((_MATRIX_SIDE, _MATRIX_SIDE), np.float32)
    return 2 * _MATRIX_SIDE**3 / _best_seconds("MatMul", matrix, [matrix], threads)


def peak_bytes_per_second(threads: int) -> float:
    stream = np.ones(_STREAMED_ELEMENTS, np.float32)
    return 2 * stream.nbytes / _best_seconds("Relu", stream, [], threads)


def _best_seconds(op: str, data: Array, weights: list[Array], threads: int) -> float:
    stored = [onnx.numpy_helper.from_array(weight, f"w{index}") for index, weight in enumerate(weights)]
    node = onnx.helper.make_node(op, ["x", *(tensor.name for tensor in stored)], ["y"])
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, data.shape) for name in "xy")
    graph = onnx.helper.make_graph([node], op, [x], [y], stored)
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 18)], ir_version=10)
    session = runtime.open_model(OnnxModel(model), runtime.session_options(optimize=True, threads=threads))
    result = np.empty_like(data)  # bound, so that no allocation or copy is timed
    binding = session.io_binding()
    binding.bind_cpu_input("x", data)
    binding.bind_output("y", "cpu", 0, np.float32, result.shape, result.ctypes.data)
    return min(time_calls(lambda: session.run_with_iobinding(binding), runs=12))
