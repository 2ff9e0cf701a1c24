"""Parse the flatbuffer, and refuse a file whose parts do not fit together."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

from onnxflops_converters.tflite import tensor_data
from onnxflops_converters.tflite.model import LiteTensor, Model, Operator, Quantization, Signature, Subgraph
from onnxflops_converters.tflite.tensor_data import DamagedError
from onnxflops_ir.errors import ModelError

_Item = TypeVar("_Item")
_OPERATORS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_DTYPES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}
_DEEPEST_CALL = 32
# Their float kernels take 8-bit weights, which the first converter typed as uint8 although they are signed.
_HYBRID_OPS = ("CONV_2D", "FULLY_CONNECTED", "EMBEDDING_LOOKUP", "SVDF", "LSTM", "RNN")


def damaged(path: Path, cause: str) -> ModelError:
    return ModelError(f"'{path.name}' is a truncated or corrupt TFLite file: {cause}. Get or export it again.")


def read_model(path: Path) -> Model:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise ModelError(f"'{path}' cannot be read: {error.strerror}.") from None
    try:
        root = schema.ModelT.InitFromPackedBuf(content, 0)
    except (struct.error, ValueError, TypeError, IndexError, OverflowError):  # flatbuffers has no error of its own
        raise damaged(path, f"its tables point outside its {len(content):,} bytes") from None
    try:
        return _model(root, content)
    except DamagedError as error:
        raise damaged(path, str(error)) from None


def _model(root: Any, content: bytes) -> Model:
    if not root.subgraphs:
        raise DamagedError("it holds no graph")
    buffers = [_buffer(buffer, content) for buffer in root.buffers or ()]
    _merge_tied_buffers(root)
    subgraphs = [
        _subgraph(index, raw, root.operatorCodes or (), buffers, content) for index, raw in enumerate(root.subgraphs)
    ]
    signatures = [
        Signature(
            _text(raw.signatureKey),
            _at(subgraphs, raw.subgraphIndex, "subgraph").index,
            {entry.tensorIndex: _text(entry.name) for entry in raw.inputs or ()},
        )
        for raw in root.signatureDefs or ()
    ]
    _check_calls(subgraphs)
    return Model(subgraphs, signatures)


def _merge_tied_buffers(root: Any) -> None:
    """Buffers outside the flatbuffer are tied by pointing at the same bytes. Their tensors all get the first."""
    first: dict[tuple[int, int], int] = {}
    merged = {
        index: first.setdefault((raw.offset, raw.size), index)
        for index, raw in enumerate(root.buffers or ())
        if index and raw.offset > 1
    }
    places: dict[tuple[int, int, int], int] = {}
    external = {
        raw.id: places.setdefault((raw.group, raw.offset, raw.length), raw.id)
        for raw in root.externalBuffers or ()
        if raw.id and raw.length
    }
    for subgraph in root.subgraphs:
        for tensor in subgraph.tensors or ():
            tensor.buffer = merged.get(tensor.buffer, tensor.buffer)
            tensor.externalBuffer = external.get(tensor.externalBuffer, tensor.externalBuffer)


def _appended(content: bytes, offset: int, size: int, what: str) -> NDArray[np.uint8]:
    """Large models keep their weights and custom options after the flatbuffer."""
    if offset + size > len(content):
        raise DamagedError(f"its {what} end past the end of the file")
    return np.frombuffer(content, np.uint8, size, offset)


def _buffer(raw: Any, content: bytes) -> NDArray[np.uint8] | None:
    if raw.offset > 1:
        return _appended(content, raw.offset, raw.size, "weights") if raw.size else None
    return raw.data if raw.data is not None and len(raw.data) else None


def _subgraph(
    index: int, raw: Any, codes: Sequence[Any], buffers: Sequence[NDArray[np.uint8] | None], content: bytes
) -> Subgraph:
    tensors = [_tensor(position, item, buffers) for position, item in enumerate(raw.tensors or ())]
    for tensor, item in zip(tensors, raw.tensors or (), strict=True):
        if item.quantization is not None and "int" in tensor.dtype:
            _read_quantization(tensor, item.quantization, tensors)
    operators = [
        _operator(position, item, codes, tensors, content) for position, item in enumerate(raw.operators or ())
    ]
    inputs, outputs = ([_at(tensors, at, "tensor") for at in _ints(side)] for side in (raw.inputs, raw.outputs))
    return Subgraph(index, inputs, outputs, operators, _text(raw.name))


def _tensor(index: int, raw: Any, buffers: Sequence[NDArray[np.uint8] | None]) -> LiteTensor:
    name, shape, signature = _text(raw.name), _ints(raw.shape), _ints(raw.shapeSignature)
    if raw.type not in _DTYPES:
        raise DamagedError(f"tensor '{name}' has the unknown type {raw.type} (or needs a newer ai-edge-litert)")
    tensor = LiteTensor(
        index=index,
        name=name,
        dtype=_DTYPES[raw.type],
        shape=tuple(1 if size < 0 else size for size in shape),
        declared=tuple(
            None if min(size, stated) < 0 else size
            for size, stated in zip(shape, signature if len(signature) == len(shape) else shape, strict=True)
        ),
        has_rank=bool(raw.hasRank),
        is_variable=bool(raw.isVariable),
        external_buffer=raw.externalBuffer,
        buffer=raw.buffer,
        stored=_at(buffers, raw.buffer, "buffer") if raw.buffer else None,
        sparsity=raw.sparsity,
    )
    tensor_data.check_length(tensor)
    return tensor


def _read_quantization(tensor: LiteTensor, raw: Any, tensors: Sequence[LiteTensor]) -> None:
    if isinstance(raw.details, schema.BlockwiseQuantizationT) and raw.details.blockSize > 0 and tensor.shape:
        blocks = (*tensor.shape[:-1], -(-tensor.shape[-1] // raw.details.blockSize))
        scale = tensor_data.decode(_at(tensors, raw.details.scales, "tensor")).astype(np.float32)
        if scale.size == np.prod(blocks) and raw.details.zeroPoints <= 0:
            zeros = np.zeros(blocks, np.int64)
            tensor.quantization = Quantization(scale.reshape(blocks), zeros, len(blocks) - 1, raw.details.blockSize)
            return
    if raw.details is not None:
        tensor.has_unknown_encoding = True
        tensor.quantization = Quantization(np.array(1, np.float32), np.array(0))
    elif raw.scale is not None and np.any(raw.scale):
        scale = np.asarray(raw.scale, np.float32)
        zero_point = np.resize(np.array(_ints(raw.zeroPoint) or [0]), scale.shape)
        # Old files give a bias the axis of its weights.
        axis = raw.quantizedDimension if len(tensor.shape) > 1 else 0
        if scale.size == 1:
            tensor.quantization = Quantization(scale.reshape(()), zero_point.reshape(()))
        elif tensor.shape[axis : axis + 1] == scale.shape:
            tensor.quantization = Quantization(scale, zero_point, axis)
        else:
            raise DamagedError(f"tensor '{tensor.name}' has {scale.size} scales, which do not fit its shape")


def _operator(index: int, raw: Any, codes: Sequence[Any], tensors: Sequence[LiteTensor], content: bytes) -> Operator:
    code = _at(codes, raw.opcodeIndex, "operator code")
    number = max(code.builtinCode, code.deprecatedBuiltinCode)
    is_custom = number == schema.BuiltinOperator.CUSTOM
    options = raw.builtinOptions or raw.builtinOptions2
    custom_options = raw.customOptions
    if raw.largeCustomOptionsOffset > 1:
        custom_options = _appended(content, raw.largeCustomOptionsOffset, raw.largeCustomOptionsSize, "custom options")
    operator = Operator(
        index=index,
        type=(_text(code.customCode) or "CUSTOM") if is_custom else _OPERATORS.get(number, f"BUILTIN_{number}"),
        is_custom=is_custom,
        inputs=[None if at == -1 else _at(tensors, at, "tensor") for at in _ints(raw.inputs)],
        outputs=[_at(tensors, at, "tensor") for at in _ints(raw.outputs)],
        options=vars(options) if options else {},
        custom_options=b"" if custom_options is None else bytes(custom_options),
    )
    if not is_custom and operator.type.endswith(_HYBRID_OPS) and any(item.is_float for item in operator.outputs):
        for tensor in operator.operands:
            if tensor.dtype == "uint8" and tensor.is_constant and tensor.quantization:
                tensor.dtype = "int8"
                tensor.quantization.zero_point[...] = 0
    return operator


def _check_calls(subgraphs: Sequence[Subgraph]) -> None:
    calls = {item: {at for operator in item.operators for at in operator.called_subgraphs} for item in subgraphs}
    level = set(subgraphs)
    for _ in range(_DEEPEST_CALL):
        level = {_at(subgraphs, index, "subgraph") for caller in level for index in calls[caller]}
    if level:
        raise DamagedError(f"its subgraphs call each other in a cycle, or more than {_DEEPEST_CALL} deep")


def _at(items: Sequence[_Item], index: int, kind: str) -> _Item:
    if not 0 <= index < len(items):
        raise DamagedError(f"it refers to {kind} {index}, but has only {len(items)}")
    return items[index]


def _ints(vector: Any) -> list[int]:
    return [] if vector is None else [int(item) for item in vector]


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")
