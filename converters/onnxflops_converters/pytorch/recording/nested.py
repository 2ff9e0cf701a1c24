"""Nested tensors of the strided layout. Each sequence is a view of one storage, so an op is recorded once for each.

Those of the jagged layout need none of this: they run their ops on plain tensors.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import torch

from onnxflops_converters.pytorch.internals import DispatchKey, call_kernel, overload_name
from onnxflops_converters.pytorch.recording.abstract import tensors_in
from onnxflops_converters.pytorch.recording.events import Event
from onnxflops_converters.pytorch.recording.schemas import COMPOSITE, Schema, schema_of

if TYPE_CHECKING:
    from onnxflops_converters.pytorch.recording.interface import Records

_aten = torch.ops.aten
NESTED_MAKERS = frozenset(f"_nested_{name}" for name in ("tensor_from_tensor_list", "tensor_from_mask", "from_padded"))
_SIZES = frozenset(f"_nested_tensor_{name}" for name in ("size", "strides", "storage_offsets"))
_SHARE_WEIGHTS = {
    *("linear", "embedding", "native_layer_norm", "_native_multi_head_attention", "_transformer_encoder_layer_fwd"),
    *("_to_copy", "native_dropout", "fill", "zero", "normal", "empty_like", "ones_like", "_pin_memory"),
}
_BATCHED = {"matmul", "bmm", "copy", "masked_fill"}
_ALONG_AN_AXIS = {"_softmax", "_safe_softmax", "sum", "all", "cat"}
_NESTED_COMPOSITE = DispatchKey.CompositeImplicitAutogradNestedTensor

Call = tuple[Any, Sequence[Any], dict[str, Any], Any]  # an op, its arguments, and its result


def sequences(tensor: Any) -> list[Any]:
    return [x.detach().requires_grad_(tensor.requires_grad) for x in tensor.unbind()]


def record_nested(recorder: Records, func: Any, schema: Schema, args: Any, kwargs: dict[str, Any]) -> Any:
    tape = recorder.tape
    with recorder.calling(schema.qualified_name, overload_name(func)):
        if schema.decomposes and not func.has_kernel_for_dispatch_key(DispatchKey.NestedTensorCPU):
            with recorder:
                key = _NESTED_COMPOSITE if func.has_kernel_for_dispatch_key(_NESTED_COMPOSITE) else COMPOSITE
                return call_kernel(func, key, *args, **kwargs)
        source = recorder.begin(schema.qualified_name, overload_name(func))
        for tensor in _plain(args[:1]) if schema.written else ():
            tape.save_before_write(tensor)
        result = func(*args, **kwargs)
        if schema.name in _SIZES:
            tape.memory.hold(result, tape.leaf(result, source))
        elif not schema.is_view and (schema.returns_tensors or schema.written):
            if schema.name == "_nested_tensor_from_mask":
                tape.note_read([tape.memory.read(args[1])], numbers=False)
            calls = list(_calls(func, schema, args, kwargs, result))
            for op, own, options, made in calls:
                recorder.record(op, schema_of(op), own, options, made)
            if not calls:
                operands, results = [tape.operand(x) for x in _plain(args)], _plain(result)
                event = Event(f"nested.{schema.name}", None, [], {}, operands, source)
                for tensor, symbol in zip(results, tape.add(event, results), strict=True):
                    assert symbol is not None
                    tape.memory.hold(tensor, symbol)
        return result


def _plain(values: Any) -> list[Any]:
    tensors = (x for x in tensors_in(values) if x is not None)
    return [part for x in tensors for part in (sequences(x) if x.is_nested else [x])]


def _corner(padded: Any, like: Any) -> Any:
    return padded[tuple(map(slice, like.shape))]


def _calls(func: Any, schema: Schema, args: Any, kwargs: dict[str, Any], result: Any) -> Iterator[Call]:
    """The same work in ops on plain tensors, or nothing where we know no such form."""
    name, first = schema.name, tensors_in(result)[0]
    if name == "to_padded_tensor":
        yield _aten.full.default, [list(result.shape), args[1]], {}, result
        for row, sequence in zip(result, sequences(args[0]), strict=False):
            yield _aten.copy_.default, [corner := _corner(row, sequence), sequence], {}, corner
    elif name in NESTED_MAKERS and not (name == "_nested_from_padded" and any(args[2:])):
        rows = args[0] if isinstance(args[0], list) else sequences(args[0])
        for row, sequence in zip(rows, result.unbind(), strict=True):
            corner = _corner(row, sequence).detach().requires_grad_(row.requires_grad)
            yield _aten._to_copy.default, [corner], {"dtype": sequence.dtype}, sequence
    elif first.is_nested:
        is_batched = name in _BATCHED or torch.Tag.pointwise in func.tags
        if name in _ALONG_AN_AXIS and len(args) > 1:
            axes = [axis % first.dim() - 1 for axis in (args[1] if isinstance(args[1], list) else [args[1]])]
            if -1 in axes:
                return
            args = [args[0], axes if isinstance(args[1], list) else axes[0], *args[2:]]
        elif not is_batched and name not in _SHARE_WEIGHTS:
            return
        results = first.unbind()
        columns = [_for_each(value, len(results), first.dim() if is_batched else -1) for value in args]
        for own, made in zip(zip(*columns, strict=True), results, strict=True):
            op = _aten.matmul.default if name == "bmm" else func
            yield op, own, kwargs, own[0] if schema.written else made


def _for_each(value: Any, count: int, batched_rank: int) -> Sequence[Any]:
    """An argument, for each sequence. A plain tensor of `batched_rank` has a row for each, or one for all."""
    if isinstance(value, list) and value and torch.is_tensor(value[0]):
        return [list(items) for items in zip(*map(sequences, value), strict=True)]
    if torch.is_tensor(value) and (value.is_nested or value.dim() == batched_rank):
        return (sequences(value) * count)[:count]
    return [value] * count
