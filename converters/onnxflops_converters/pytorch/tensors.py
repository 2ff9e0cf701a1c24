"""Tensors to and from NumPy, and inside the structures that models take and return."""

from __future__ import annotations

import copy
import enum
import inspect
from collections import UserDict
from collections.abc import Callable, Hashable, Iterator, Mapping, MutableMapping
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
import torch
from numpy.typing import NDArray

from onnxflops_converters.common.snapshot import slots_of
from onnxflops_converters.pytorch.internals import address_of, is_traceable_wrapper_subclass
from onnxflops_converters.pytorch.recording.layouts import is_sparse, plain_parts, with_values
from onnxflops_ir.errors import ModelError

NUMBERS = (bool, int, float, torch.SymBool, torch.SymInt, torch.SymFloat)


@cache
def dtype_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def torch_dtype(name: str) -> Any:
    dtype = getattr(torch, name, None)
    if not isinstance(dtype, torch.dtype):
        raise ModelError(f"PyTorch has no {name} tensors. Give the input a type such as float32 or int64.")
    return dtype


def to_numpy(value: Any, *, copy: bool = True) -> NDArray[Any]:
    """As an ONNX graph holds it: dense, dequantized, and with a last axis for a complex number's two parts."""
    tensor = torch.as_tensor(value).detach()
    tensor = (
        tensor.dequantize() if tensor.is_quantized else tensor if tensor.layout is torch.strided else tensor.to_dense()
    )
    tensor = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    tensor = tensor.view(torch.uint8) if dtype_name(tensor.dtype) == "float4_e2m1fn_x2" else tensor
    if (special := getattr(ml_dtypes, dtype_name(tensor.dtype), None)) is not None:
        array = tensor.view(torch.int16 if tensor.element_size() == 2 else torch.uint8).numpy(force=True).view(special)
    else:
        array = tensor.numpy(force=True)
    return np.array(array) if copy else np.asarray(array)


def from_numpy(array: NDArray[Any]) -> Any:
    """A copy, since a model may write into its input."""
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.astype(np.float32)).bfloat16()
    return torch.from_numpy(np.array(array, order="C"))


def storage_key(tensor: Any) -> Hashable:
    """Equal for tied tensors, also on the meta device, where every address is 0."""
    if tensor.layout != torch.strided or is_traceable_wrapper_subclass(tensor):
        return id(tensor)
    return (
        address_of(tensor.untyped_storage()),
        tensor.storage_offset(),
        tuple(tensor.shape),
        tensor.stride(),
        tensor.dtype,
    )


def leaves(value: Any, path: str = "", parents: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Everything in nested containers, output classes and caches, under names such as `hidden_states.0`."""
    children = None if id(value) in parents else _children(value)
    if children is None:
        yield path, value
    for key, child in (children or {}).items():
        yield from leaves(child, _join(path, key), (*parents, id(value)))


def rebuilt(value: Any, replace: Callable[[str, Any], Any], path: str = "", parents: tuple[int, ...] = ()) -> Any:
    """A copy with each leaf replaced. A model may fill the copy of a cache without touching the user's."""
    children = None if id(value) in parents else _children(value)
    if children is None:
        return replace(path, value)
    new = {key: rebuilt(child, replace, _join(path, key), (*parents, id(value))) for key, child in children.items()}
    if isinstance(value, torch.Tensor):
        return _with_parts(value, new)
    if isinstance(value, list | tuple):
        return getattr(type(value), "_make", type(value))(new.values())
    if isinstance(value, Mapping) and not isinstance(value, MutableMapping):
        return new
    # A shallow copy of a mapping that wraps a dict would share that dict.
    is_wrapper = isinstance(value, Mapping) and not isinstance(value, dict | UserDict)
    duplicate = copy.deepcopy(value, {id(x): x for x in children.values()}) if is_wrapper else copy.copy(value)
    for key, child in new.items():
        if isinstance(value, Mapping):
            duplicate[key] = child
        elif key in getattr(duplicate, "__dict__", ()):
            vars(duplicate)[key] = child
        else:
            object.__setattr__(duplicate, key, child)
    return duplicate


def _with_parts(example: Any, parts: Mapping[Any, Any]) -> Any:
    if is_sparse(example):
        return with_values(example, parts["values"])
    if _is_dtensor(example):
        layout = {"shape": example.shape, "stride": example.stride()}
        return example.from_local(parts["local"], example.device_mesh, example.placements, **layout)
    if example.layout is torch.strided:
        return torch.nested.as_nested_tensor(list(parts.values()))
    return torch.nested.nested_tensor_from_jagged(
        parts["values"], example.offsets(), example.lengths(), example._ragged_idx,
        example._maybe_min_seqlen, example._maybe_max_seqlen,
    )  # fmt: skip


def _children(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, torch.Tensor) and value.is_nested:  # the lengths of its sequences are part of its shape
        return dict(enumerate(value.unbind())) if value.layout is torch.strided else {"values": value.values()}
    if is_sparse(value):  # and so are the places of its elements
        return {"values": plain_parts(value)[0]}
    if _is_dtensor(value):
        return {"local": value.to_local()}
    if isinstance(value, Mapping):
        return value
    if isinstance(value, list | tuple):
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    is_leaf = isinstance(value, (torch.Tensor, enum.Enum, *NUMBERS)) or callable(value) or inspect.ismodule(value)
    if is_leaf:
        return None
    held = slots_of(value)
    return getattr(value, "__dict__", {}) | held if held else getattr(value, "__dict__", None)


def _is_dtensor(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and type(value).__name__ == "DTensor"


def _join(path: str, key: Any) -> str:
    return f"{path}.{key}" if path else str(key)


def named_results(returned: Any) -> dict[str, Any]:
    """The tensors and numbers that a model returned, by the names that they get as outputs."""
    root = "output" if isinstance(returned, (torch.Tensor, list, tuple, *NUMBERS)) else ""
    return {name: leaf for name, leaf in leaves(returned, root) if isinstance(leaf, (torch.Tensor, *NUMBERS))}


def widened(tensor: Any) -> Any:
    return tensor.float() if tensor.dtype is torch.bfloat16 else tensor


def like_example(array: NDArray[Any], example: Any, dtype: Any) -> Any:
    """An ONNX graph's input as the kind of tensor that the model was given."""
    tensor = torch.view_as_complex(from_numpy(array)) if dtype.is_complex else from_numpy(array)
    if example is None:
        return tensor
    if example.is_quantized:
        return torch.quantize_per_tensor(tensor, example.q_scale(), example.q_zero_point(), example.dtype)
    return tensor
