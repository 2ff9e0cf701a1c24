"""Run a single node on real values."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import prod

import numpy as np
import onnx

from onnxflops._onnx import runtime
from onnxflops._onnx.load import OnnxModel
from onnxflops_ir import dtypes
from onnxflops_ir.graph import ABSENT, Array, Node, Shape, UncountableError
from onnxflops_ir.record import Kernel
from onnxflops_ir.writing import IR_VERSION, expansion_of

_SMALL = 4096  # elements; above this, ONNX's reference evaluator is slower than starting onnxruntime
_MOST_DRY_ELEMENTS = 2**22
_NO_KERNEL = ("NOT_IMPLEMENTED", "No Op registered", "not a registered function", "under development")


def execute(node: Node, values: Sequence[Array | None]) -> list[Array]:
    """One array for each of the node's outputs that is present."""
    small = all(value is None or value.size <= _SMALL for value in values)
    engines: list[Callable[[Node, Sequence[Array | None]], Sequence[Array]]]
    if small and all(tensor.value.static for tensor in node.outputs):
        engines = [_in_reference, _in_onnxruntime]
    else:
        # onnxruntime has few kernels for bfloat16.
        may_lack = small or any(tensor.dtype == "bfloat16" for tensor in (*node.inputs, *node.outputs))
        engines = [_in_onnxruntime, _in_reference] if may_lack else [_in_onnxruntime]
    if (kernel := node.record.kernel) is not None and _suits_numpy(node):
        engines.insert(0, partial(_in_numpy, kernel))
    errors = []
    for engine in engines:
        try:
            with np.errstate(all="ignore"):
                return [np.asarray(result) for result in engine(node, values)]
        except Exception as error:  # the engines raise anything, and onnxruntime's errors share no base class
            errors.append(runtime.summary_of(error))
    raise UncountableError(f"node '{node.name}' could not be run: {errors[0]}")


def dry_run(node: Node, values: Mapping[int, Array]) -> list[Array] | str:
    """Run the node in onnxruntime with zeros for the inputs that have no value.

    If it does not run, onnxruntime's objection to the node, or "" where the fault is not the node's.
    """
    if any(t is not ABSENT and not (_fits_dry_run(t.dims) and dtypes.code_of(t.dtype)) for t in node.inputs):
        return ""
    zeros = (None if t is ABSENT else np.zeros(t.shape, dtypes.to_numpy(t.dtype)) for t in node.inputs)
    try:
        return list(_in_onnxruntime(node, [values.get(index, zero) for index, zero in enumerate(zeros)]))
    except Exception as error:  # onnxruntime's errors share no base class
        return "" if any(sign in str(error) for sign in _NO_KERNEL) else runtime.summary_of(error)


def _fits_dry_run(dims: Shape | None) -> bool:
    return dims is not None and prod(dims) <= _MOST_DRY_ELEMENTS


def _suits_numpy(node: Node) -> bool:
    # Before opset 7, broadcasting was not numpy's.
    if node.opset < 7 or node.outputs[0].dims is None:
        return False
    return all(t is ABSENT or t.dtype == "bfloat16" or _is_native(t.dtype) for t in (*node.inputs, *node.outputs))


def _is_native(dtype: str) -> bool:
    return dtype in ("bool", "float16", "float32", "float64") or ("int" in dtype and dtypes.bits(dtype) >= 8)


def _in_numpy(kernel: Kernel, node: Node, values: Sequence[Array | None]) -> list[Array]:
    result = np.asarray(kernel(node, *values))
    return [result.astype(node.outputs[0].dtype, copy=False)]


def _in_reference(node: Node, values: Sequence[Array | None]) -> Sequence[Array]:
    from onnx.reference import ReferenceEvaluator

    model, feeds = _alone(node, values)
    return list(ReferenceEvaluator(model).run(None, feeds))  # type: ignore[arg-type]


def _in_onnxruntime(node: Node, values: Sequence[Array | None]) -> Sequence[Array]:
    model, feeds = _alone(node, values)
    session = runtime.open_model(OnnxModel(model), runtime.session_options(optimize=False, threads=1))
    return list(session.run(None, feeds))


def _alone(node: Node, values: Sequence[Array | None]) -> tuple[onnx.ModelProto, dict[str, Array]]:
    """A model of this one node, and its feeds."""
    inputs = ["" if value is None else f"in{index}" for index, value in enumerate(values)]
    outputs = ["" if tensor is ABSENT else f"out{index}" for index, tensor in enumerate(node.outputs)]
    graph = onnx.GraphProto(name="node", output=[onnx.ValueInfoProto(name=name) for name in outputs if name])
    proto = graph.node.add(op_type=node.op, domain=node.domain, input=inputs, output=outputs)
    proto.attribute.extend(node.attributes.protos())
    feeds = {}
    for name, value in zip(inputs, values, strict=True):
        if value is None:
            continue
        dtype = dtypes.name_of_numpy(value.dtype)
        if _is_native(dtype):
            graph.input.append(onnx.helper.make_tensor_value_info(name, dtypes.code_of(dtype), None))
            feeds[name] = np.require(value, requirements="C")
        else:  # onnxruntime takes these types only from inside the model
            graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    # The op's own version, so that a model of a newer opset than onnxruntime knows can still be measured.
    known = onnx.defs.has(node.op, node.opset, node.domain)
    schema = onnx.defs.get_schema(node.op, node.opset, node.domain) if known else None
    version = schema.since_version if schema else node.opset
    if schema and "seed" in schema.attributes and node.attribute("seed") is None:
        seed = 0.0 if schema.attributes["seed"].type == schema.AttrType.FLOAT else 0
        proto.attribute.append(onnx.helper.make_attribute("seed", seed))
    functions = [expansion_of(node.op, 21)] if node.record.expansion else []
    opsets = {"": 21 if functions else 18, node.domain: version if node.domain else max(version, min(node.opset, 7))}
    imports = [onnx.helper.make_opsetid(domain, number) for domain, number in opsets.items()]
    return onnx.helper.make_model(graph, opset_imports=imports, ir_version=IR_VERSION, functions=functions), feeds
