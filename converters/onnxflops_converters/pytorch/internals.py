"""PyTorch's private names, under ours. Every release from 2.6 on has them, except where a comment says otherwise.

What only one feature needs is imported when it is used, so that a release without it loses that feature alone.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Iterable
from functools import cache
from operator import attrgetter, methodcaller
from types import FunctionType
from typing import Any

import torch
from torch.utils import _python_dispatch, _pytree

OpOverloadPacket = torch._ops.OpOverloadPacket
OpOverload = torch._ops.OpOverload
HigherOrderOperator = torch._ops.HigherOrderOperator
FakeTensor = torch._subclasses.FakeTensor
DispatchKey = torch._C.DispatchKey
CompiledModule = torch._C.ScriptModule
no_function_modes = torch._C.DisableTorchFunction
below_autograd = torch._C._AutoDispatchBelowAutograd
has_kernel_for_key = torch._C._dispatch_has_kernel_for_dispatch_key
has_any_kernel = torch._C._dispatch_has_kernel
is_key_excluded = torch._C._dispatch_tls_is_dispatch_key_excluded
is_forward_grad_enabled = torch._C._is_fwd_grad_enabled
is_any_autocast_enabled = torch._C._is_any_autocast_enabled
current_autograd_node = torch._C._current_autograd_node
current_graph_task = torch._C._current_graph_task_id
next_autograd_number = torch._C._autograd._get_sequence_nr
is_functorch_wrapped = torch._C._functorch.is_functorch_wrapped_tensor
functorch_unwrapped = torch._C._functorch.get_unwrapped
push_dispatch_mode = torch._C._push_on_torch_dispatch_stack
pop_dispatch_mode = torch._C._pop_torch_dispatch_stack
function_modes = torch.overrides._get_current_function_mode_stack
function_from_graph = torch._C._create_function_from_graph
script_members = torch._C._jit_debug_module_iterators
torch_check = torch._check

TorchDispatchMode = _python_dispatch.TorchDispatchMode
no_dispatch_modes = _python_dispatch._disable_current_modes
dispatch_modes = _python_dispatch._get_current_dispatch_mode_stack
is_traceable_wrapper_subclass = _python_dispatch.is_traceable_wrapper_subclass
tree_flatten, tree_leaves = _pytree.tree_flatten, _pytree.tree_leaves
tree_map, tree_map_only = _pytree.tree_map, _pytree.tree_map_only

native_schema = attrgetter("_schema")
overload_name = attrgetter("_overloadname")
packet_of = attrgetter("_overloadpacket")
packet_name = attrgetter("_qualified_op_name")
base_of = attrgetter("_base")
writes_to = attrgetter("_version")
address_of = attrgetter("_cdata")
autograd_number = methodcaller("_sequence_nr")

RELEASE = tuple(int(part) for part in torch.__version__.split(".")[:2])
_OVERRIDE_CHECKS = ("has_torch_function", "has_torch_function_unary", "has_torch_function_variadic")


def call_kernel(func: Any, key: Any, /, *args: Any, **kwargs: Any) -> Any:
    return func._op_dk(key, *args, **kwargs)


def decomposition_table() -> Any:
    return importlib.import_module("torch._decomp").decomposition_table


def higher_order_op(name: str) -> Any:
    """Older releases register one only when its module is imported."""
    for module in ("map", "scan", "wrap"):
        importlib.import_module(f"torch._higher_order_ops.{module}")
    return getattr(torch.ops.higher_order, name)


def load_torchscript(file: Any) -> Any:
    """PyTorch 2.16 no longer exports `torch.jit.load`."""
    return importlib.import_module("torch.jit._serialization").load(file, map_location="cpu")


def generic_scan(*args: Any) -> Any:
    """For PyTorch 2.6, whose scan op also takes an axis and a direction."""
    return importlib.import_module("torch._higher_order_ops.scan").generic_scan(*args)


def math_flex_attention(*args: Any, **kwargs: Any) -> Any:
    return importlib.import_module("torch._higher_order_ops.flex_attention").math_attention(*args, **kwargs)


def serialized_enum(kind: str) -> Any:
    """What the numbers in a .pt2 file stand for: each DTYPE, LAYOUT or MEMORY_FORMAT."""
    return getattr(importlib.import_module("torch._export.serde.serialize"), f"_SERIALIZE_TO_TORCH_{kind}")


def register_quantized_decomposed() -> None:
    importlib.import_module("torch.ao.quantization.fx._decomposed")


def export_schema_version() -> int:
    return int(importlib.import_module("torch._export.serde.schema").SCHEMA_VERSION[0])


def exporter_module(name: str) -> Any:
    return importlib.import_module(f"torch.onnx._internal.exporter._{name}")


def export_guards(program: Any) -> list[str]:
    """A program has them from 2.9 on."""
    return list(getattr(program, "_guards_code", ()))


def compiled_graphs() -> int:
    """How many `torch.compile` has made in this process."""
    dynamo = sys.modules.get("torch._dynamo.utils")
    return int(dynamo.counters["stats"]["unique_graphs"]) if dynamo else 0


def is_compiled(module: Any) -> bool:
    has_compiled_forward = hasattr(getattr(module, "forward", None), "_torchdynamo_orig_callable")
    return bool(module._compiled_call_impl) or has_compiled_forward or hasattr(module, "_orig_mod")


def forward_hooks(module: Any) -> list[Any]:
    return [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]


def forget_forward_hook(handle: Any) -> None:
    """Removing a global hook with keywords leaves its entry behind."""
    del torch.nn.modules.module._global_forward_hooks_with_kwargs[handle.id]


def hooks_saved_tensors() -> bool:
    """Before 2.8 the hooks cannot be read, but PyTorch refuses to forbid them while there are any."""
    autograd = torch._C._autograd
    if RELEASE >= (2, 8):
        return autograd._top_saved_tensors_default_hooks(True) is not None
    if not autograd._saved_tensors_hooks_is_enabled():
        return False
    try:
        autograd._saved_tensors_hooks_disable("")
    except RuntimeError:
        return True
    finally:
        autograd._saved_tensors_hooks_enable()
    return False


def redispatch_function(func: FunctionType, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Run a Python function of PyTorch's past its check for overrides. PyTorch has this from 2.12 on."""
    if RELEASE >= (2, 12):
        return torch.overrides.redispatch_function(func, types, args, kwargs)
    return _without_override_check(func)(*args, **kwargs)


@cache
def _without_override_check(func: FunctionType) -> Callable[..., Any]:
    names = func.__globals__ | dict.fromkeys(_OVERRIDE_CHECKS, lambda *_: False)
    copy = FunctionType(func.__code__, names, func.__name__, func.__defaults__, func.__closure__)
    copy.__kwdefaults__ = func.__kwdefaults__
    return copy


def multiplies_in_tf32() -> bool:
    """From 2.9 on the setting has a new name, and reading the old one may raise."""
    products = torch.backends.cuda.matmul
    return bool(products.fp32_precision == "tf32" if RELEASE >= (2, 9) else products.allow_tf32)


def is_left_out_of_backward(leaves: Iterable[Any]) -> bool:
    """Whether the backward pass that is running was asked for the gradients of other tensors only."""
    if torch.autograd._is_checkpoint_valid():  # which it is in a pass over the whole graph
        return False
    try:
        nodes = (torch.autograd.graph.get_gradient_edge(leaf).node for leaf in leaves if leaf.requires_grad)
        return not any(map(torch._C._will_engine_execute_node, nodes))
    except RuntimeError:  # for a leaf whose gradient `torch.autograd.grad` returns
        return False
