"""Write TFLite files operator by operator, and compare their conversion with LiteRT."""

from dataclasses import dataclass, field

import flatbuffers
import numpy as np
import onnx
import onnxruntime
from ai_edge_litert import schema_py_generated as schema

import onnxflops._ops  # declares the whole ops that a conversion names
from onnxflops._onnx.load import OnnxModel
from onnxflops._onnx.runtime import open_model
from onnxflops_converters.common.conversion import Request
from onnxflops_converters.common.inputs import GivenShape, InputRequest
from onnxflops_converters.tflite import convert_file
from onnxflops_ir.writing import write_model


@dataclass(eq=False)
class T:
    """A tensor. One that has no data and that no operator writes is an input."""

    shape: tuple = ()
    dtype: str = "float32"
    data: np.ndarray | None = None
    scale: object = None
    zero_point: int = 0
    name: str = ""
    fields: dict = field(default_factory=dict)  # of the schema's Tensor
    axis: int = 0


@dataclass
class Op:
    type: str
    inputs: list
    outputs: list
    options: object = None  # from `options`, or a custom operator's bytes


@dataclass
class Graph:
    ops: list
    inputs: list | None = None
    outputs: list | None = None


def X(*shape, dtype="float32", **more):
    return T(shape, dtype, **more)


def W(*shape, **more):
    """Random weights, which differ between tensors of one shape."""
    return T(shape, data=_RANDOM.normal(0, 0.5, shape).astype(np.float32), **more)


def Q(*shape, dtype="int8", scale=0.01, low=-127, high=128, **more):
    return T(shape, dtype, _RANDOM.integers(low, high, shape).astype(dtype), scale, **more)


def C(values, dtype="int32", **more):
    data = np.asarray(values, dtype)
    return T(data.shape, dtype, data, **more)


def state(*shape, **more):
    return X(*shape, fields={"isVariable": True}, **more)


def options(kind, **fields):
    table = getattr(schema, f"{kind}OptionsT")()
    assert fields.keys() <= vars(table).keys()
    vars(table).update(fields)
    return table


_RANDOM = np.random.default_rng(0)


def write(path, *graphs, signatures=()):
    model = schema.ModelT()
    model.version, model.buffers, model.operatorCodes = 3, [schema.BufferT()], []
    model.subgraphs = [_subgraph(model, graph if isinstance(graph, Graph) else Graph(graph)) for graph in graphs]
    model.signatureDefs = list(signatures)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    path = path / "model.tflite" if path.is_dir() else path
    path.write_bytes(builder.Output())
    return path


def _subgraph(model, graph):
    read = [tensor for op in graph.ops for tensor in op.inputs if tensor]
    written = [tensor for op in graph.ops for tensor in op.outputs]
    free = [t for t in dict.fromkeys(read) if t.data is None and t not in written and not t.fields.get("isVariable")]
    inputs = free if graph.inputs is None else graph.inputs
    outputs = graph.ops[-1].outputs if graph.outputs is None else graph.outputs
    index = {tensor: at for at, tensor in enumerate(dict.fromkeys([*inputs, *read, *written]))}
    table = schema.SubGraphT()
    table.tensors = [_tensor(model, tensor) for tensor in index]
    table.inputs, table.outputs = [index[t] for t in inputs], [index[t] for t in outputs]
    table.operators = [_operator(model, op, index) for op in graph.ops]
    return table


def _tensor(model, tensor):
    table = schema.TensorT()
    table.shape, table.name = list(tensor.shape), tensor.name
    table.type = getattr(schema.TensorType, tensor.dtype.upper())
    if tensor.data is not None:
        table.buffer = len(model.buffers)
        model.buffers.append(schema.BufferT())
        model.buffers[-1].data = np.frombuffer(tensor.data.tobytes(), np.uint8)
    if tensor.scale is not None:
        table.quantization = schema.QuantizationParametersT()
        table.quantization.scale = np.ravel(tensor.scale).tolist()
        table.quantization.zeroPoint = [tensor.zero_point] * np.size(tensor.scale)
        table.quantization.quantizedDimension = tensor.axis
    vars(table).update(tensor.fields)
    return table


def _operator(model, op, index):
    code, table = schema.OperatorCodeT(), schema.OperatorT()
    code.builtinCode = getattr(schema.BuiltinOperator, op.type, schema.BuiltinOperator.CUSTOM)
    code.deprecatedBuiltinCode = min(code.builtinCode, 127)
    code.version = {"BROADCAST_TO": 2}.get(op.type, 1)
    table.opcodeIndex = len(model.operatorCodes)
    model.operatorCodes.append(code)
    table.inputs, table.outputs = [index.get(t, -1) for t in op.inputs], [index[t] for t in op.outputs]
    kind = type(op.options).__name__.removesuffix("T")
    if code.builtinCode == schema.BuiltinOperator.CUSTOM:
        code.customCode, table.customOptions = op.type, list(op.options or b"")
    elif hasattr(schema.BuiltinOptions, kind):
        table.builtinOptionsType, table.builtinOptions = getattr(schema.BuiltinOptions, kind), op.options
    elif op.options:
        table.builtinOptions2Type, table.builtinOptions2 = getattr(schema.BuiltinOptions2, kind), op.options
    return table


def convert(path, *shapes, **request):
    return convert_file(path, Request(InputRequest(tuple(GivenShape(None, shape) for shape in shapes)), **request))


def totals(conversion):
    """The backend's count of the converted graph."""
    report = onnxflops.count(write_model(conversion.main))
    assert report.certainty == "exact", report.uncounted
    return report.totals


def sample(conversion):
    random = np.random.default_rng(1)

    def draw(item):
        if item.dtype in ("int8", "uint8", "int16"):
            return random.integers(np.iinfo(item.dtype).min, np.iinfo(item.dtype).max, item.shape)
        return random.normal(0, 2, item.shape) if "float" in item.dtype else random.integers(0, 3, item.shape)

    return {i.name: np.array(draw(i) if i.value is None else i.value).astype(i.dtype) for i in conversion.inputs}


def run_onnx(conversion, feeds, names):
    onnx.checker.check_model(write_model(conversion.main))
    model = onnx.ModelProto.FromString(write_model(conversion.main).SerializeToString())
    outputs = {output.name for output in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in outputs)
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.intra_op_num_threads = 1
    return open_model(OnnxModel(model), settings).run(names, feeds)


def result_names(conversion):
    return [
        output.name
        for output in write_model(conversion.main).graph.output
        if not output.name.startswith(("state:", "kept:"))
    ]


def assert_matches_litert(conversion, *, relative_error=1e-4, **feeds):
    assert conversion.original, conversion.why_no_original
    feeds = sample(conversion) | feeds
    names = [*conversion.original.inner_tensors, *result_names(conversion)]
    for got, wanted in zip(run_onnx(conversion, feeds, names), conversion.original.run(feeds, names), strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        finite = np.isfinite(wanted)
        assert np.array_equal(finite, np.isfinite(got))
        got, wanted = got[finite].astype(float), wanted[finite].astype(float)
        assert np.linalg.norm(got - wanted) <= relative_error * np.linalg.norm(wanted)
