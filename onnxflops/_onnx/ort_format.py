"""onnxruntime's .ort format: an ONNX graph as a flatbuffer, read with the classes that onnxruntime ships."""

from __future__ import annotations

import importlib
import struct
import sys
from pathlib import Path
from typing import Any

import onnx
from onnx import AttributeProto

from onnxflops_ir.errors import ModelError


def read_ort(path: Path) -> onnx.ModelProto:
    """For a worker: it extends `sys.path`, and nothing but the timeout bounds a corrupt flatbuffer."""
    import onnxruntime

    # The classes import each other from this folder. The package round them would import torch.
    if (folder := str(Path(onnxruntime.__file__).parent / "tools" / "ort_format_model")) not in sys.path:
        sys.path.append(folder)
    try:
        model = _table("InferenceSession").GetRootAs(path.read_bytes(), 0).Model()
        opsets = [{"domain": item.Domain(), "version": item.Version()} for item in _each(model, "OpsetImport")]
        return onnx.ModelProto(ir_version=model.IrVersion(), opset_import=opsets, graph=_graph(model.Graph()))
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError, struct.error):
        raise ModelError(f"{path} is a truncated or corrupt .ort file. Download or convert the model again.") from None


def _table(name: str) -> Any:
    return getattr(importlib.import_module(f"ort_flatbuffers_py.fbs.{name}"), name)


def _each(table: Any, field: str) -> list[Any]:
    return [getattr(table, field)(index) for index in range(getattr(table, f"{field}Length")())]


def _graph(graph: Any) -> onnx.GraphProto:
    values = {item.Name(): {"name": item.Name(), "type": _type(item.Type())} for item in _each(graph, "NodeArgs")}
    inputs, outputs = ([values[name] for name in _each(graph, end)] for end in ("Inputs", "Outputs"))
    return onnx.GraphProto(
        name="graph",
        node=list(map(_node, _each(graph, "Nodes"))),
        input=inputs,
        output=outputs,
        initializer=list(map(_tensor, _each(graph, "Initializers"))),
        sparse_initializer=[
            {"values": _tensor(item.Values()), "indices": _tensor(item.Indices()), "dims": _each(item, "Dims")}
            for item in _each(graph, "SparseInitializers")
        ],
    )


def _node(node: Any) -> onnx.NodeProto:
    return onnx.NodeProto(
        name=node.Name(),
        op_type=node.OpType(),
        domain=node.Domain(),
        input=_each(node, "Inputs"),
        output=_each(node, "Outputs"),
        attribute=list(map(_attribute, _each(node, "Attributes"))),
    )


def _attribute(item: Any) -> AttributeProto:
    fields: dict[int, Any] = {
        AttributeProto.FLOAT: lambda: {"f": item.F()},
        AttributeProto.INT: lambda: {"i": item.I()},
        AttributeProto.STRING: lambda: {"s": item.S()},
        AttributeProto.TENSOR: lambda: {"t": _tensor(item.T())},
        AttributeProto.GRAPH: lambda: {"g": _graph(item.G())},
        AttributeProto.FLOATS: lambda: {"floats": _each(item, "Floats")},
        AttributeProto.INTS: lambda: {"ints": _each(item, "Ints")},
        AttributeProto.STRINGS: lambda: {"strings": _each(item, "Strings")},
        AttributeProto.TENSORS: lambda: {"tensors": list(map(_tensor, _each(item, "Tensors")))},
    }
    return AttributeProto(name=item.Name(), type=item.Type(), **fields[item.Type()]())


def _tensor(tensor: Any) -> onnx.TensorProto:
    return onnx.TensorProto(
        name=tensor.Name(),
        dims=_each(tensor, "Dims"),
        data_type=tensor.DataType(),
        raw_data=None if tensor.RawDataIsNone() else tensor.RawDataAsNumpy().tobytes(),
        string_data=_each(tensor, "StringData"),
    )


def _type(info: Any) -> dict[str, Any] | None:
    if info is None or not info.ValueType():
        return None
    name = {1: "TensorTypeAndShape", 2: "SequenceType", 3: "MapType"}[info.ValueType()]
    value = _table(name)()
    value.Init(info.Value().Bytes, info.Value().Pos)
    if name == "SequenceType":
        return {"sequence_type": {"elem_type": _type(value.ElemType())}}
    if name == "MapType":
        return {"map_type": {"key_type": value.KeyType(), "value_type": _type(value.ValueType())}}
    shape = value.Shape() and {"dim": [_dimension(item.Value()) for item in _each(value.Shape(), "Dim")]}
    return {"tensor_type": {"elem_type": value.ElemType(), "shape": shape}}


def _dimension(size: Any) -> dict[str, Any]:
    kind = size.DimType() if size else 0
    return {"dim_value": size.DimValue()} if kind == 1 else {"dim_param": size.DimParam()} if kind == 2 else {}
