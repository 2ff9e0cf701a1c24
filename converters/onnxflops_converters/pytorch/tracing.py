"""Trace a program at its pinned shapes, without data, into a functional graph of ops that have an ONNX form."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensorMode
from torch._subclasses.functional_tensor import FunctionalTensorMode, dispatch_functionalize
from torch.export.exported_program import (
    _override_composite_implicit_decomp,
    _split_decomp_table_to_cia_and_python_decomp,
)
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.onnx._internal.exporter import _fx_passes

from onnxflops_converters.common.conversion import STATE_PREFIX
from onnxflops_converters.common.errors import ConversionError
from onnxflops_converters.pytorch.program import Program
from onnxflops_converters.pytorch.tensors import torch_dtype
from onnxflops_converters.pytorch.translations import decompositions


@dataclass(frozen=True)
class Traced:
    """The graph takes the program's stored tensors and then `inputs`."""

    program: Program
    module: Any
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    written: tuple[str, ...]  # the stored tensors that a run changes


def trace(program: Program) -> Traced:
    inputs = {item.name: item for item in program.inputs if item.name not in program.built_in}
    outputs: list[str] = []
    written: list[str] = []

    def flat_call(*tensors: Any) -> list[Any]:
        stored = dict(zip(program.stored, tensors, strict=False))
        fed = dict(zip(inputs, tensors[len(stored) :], strict=True))
        returned = program.call(stored, fed)
        results = {name: _as_tensor(x) for name, x in returned.items() if not isinstance(x, bool | int | float)}
        written.extend(name for name, tensor in stored.items() if _was_written(tensor))
        results |= {STATE_PREFIX + name: stored[name] for name in written}
        if not results:  # it works in place
            results = {STATE_PREFIX + name: tensor for name, tensor in fed.items() if _was_written(tensor)}
        outputs.extend(results)
        return list(results.values())

    composite, others = _split_decomp_table_to_cia_and_python_decomp(decompositions())
    with (
        torch.inference_mode(False),
        torch.no_grad(),
        torch.backends.mkldnn.flags(enabled=False),
        torch.fx.traceback.preserve_node_meta(),
        _override_composite_implicit_decomp(composite),
        enable_python_dispatcher(),
        FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True, static_shapes=True),
    ):
        fakes = [_stand_in(tensor) for tensor in program.stored.values()]
        fakes += [torch.empty(item.shape, dtype=torch_dtype(item.dtype), device="cpu") for item in inputs.values()]
        functional = dispatch_functionalize(flat_call, FunctionalTensorMode(export=True))
        module = make_fx(functional, decomposition_table=others)(*fakes)
    if not outputs:
        raise ConversionError(
            "The model returns no tensor, so there is nothing to count. Return its results from forward."
        )
    module = _fx_passes.remove_assertion_nodes(module)
    module.graph.eliminate_dead_code()
    with torch.fx.traceback.preserve_node_meta():
        _fx_passes.insert_type_promotion_nodes(module)
    return Traced(program, module, tuple(inputs), tuple(outputs), tuple(written))


def _stand_in(tensor: Any) -> Any:
    if tensor.layout != torch.strided:
        return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cpu")


def _as_tensor(result: Any) -> Any:
    """A number that `item` took from a tensor is a result too: the work behind it counts."""
    if isinstance(result, torch.Tensor):
        return result
    return torch.scalar_tensor(result, dtype=torch.float32 if isinstance(result, torch.SymFloat) else torch.int64)


def _was_written(tensor: Any) -> bool:
    torch._sync(tensor)
    return bool(torch._functionalize_has_data_mutation(tensor.elem))
