"""Put meta tensors in the place of a borrowed module's weights."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from onnxflops_converters.pytorch.recording.sharding import whole_size
from onnxflops_ir.errors import ModelError

_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
_MOST_KEPT_ELEMENTS = 16  # of a float buffer whose values Python may read


def drop_weights(module: Any, dtype_of: Callable[[Any], Any] = lambda tensor: tensor.dtype) -> None:
    """Tied weights stay tied. `dtype_of` gives a float tensor its new type."""
    blanks: dict[int, Any] = {}
    for part in module.modules():
        if isinstance(part, torch.jit.ScriptModule):
            raise ModelError("a TorchScript module cannot run without its weights")
        for held in (part._parameters, part._buffers):
            for name, tensor in held.items():
                if tensor is not None:
                    if id(tensor) not in blanks:
                        blanks[id(tensor)] = _blank(tensor, dtype_of)
                    held[name] = blanks[id(tensor)]


def _blank(tensor: Any, dtype_of: Callable[[Any], Any]) -> Any:
    is_parameter, is_float = isinstance(tensor, torch.nn.Parameter), tensor.is_floating_point()
    if not is_float or (not is_parameter and tensor.numel() <= _MOST_KEPT_ELEMENTS):
        return tensor
    if whole_size(tensor) != tensor.numel():
        raise ModelError("this process holds only a flat part of its weights")
    blank = torch.empty(tensor.shape, dtype=dtype_of(tensor), device="meta")
    return torch.nn.Parameter(blank, tensor.requires_grad) if is_parameter else blank


def drop_hooks(module: Any, keeps: Callable[[str], bool]) -> None:
    """`keeps` is given the name of the Python module that a hook comes from."""
    for part in module.modules():
        for hooks in (getattr(part, name) for name in _HOOKS):
            for key, hook in list(hooks.items()):
                origin = str(getattr(hook, "__module__", ""))
                if origin.startswith("torch.distributed.tensor"):
                    raise ModelError("it is split by tensor parallelism")
                if not keeps(origin):
                    del hooks[key]
