"""A TorchScript module: its own interpreter runs it, and so resolves its control flow."""

from __future__ import annotations

import copy
from collections.abc import Callable
from contextlib import nullcontext
from contextvars import ContextVar
from functools import reduce
from typing import Any

import torch

from onnxflops_converters.pytorch.internals import CompiledModule, below_autograd, function_from_graph
from onnxflops_converters.pytorch.recording.callers import Callers
from onnxflops_converters.pytorch.tensors import widened
from onnxflops_ir.errors import ModelError

# The interpreter has no Python frames, so an op of ours in the graph tells which module is running.
_ENTER: ContextVar[Callable[[str], None]] = ContextVar("enter")
_LIBRARY = torch.library.Library("onnxflops", "FRAGMENT")
_LIBRARY.define("enter_module(str path) -> ()", alias_analysis="CONSERVATIVE")
_LIBRARY.impl("enter_module", lambda path: _ENTER.get()(path), "CompositeImplicitAutograd")


def scripted_forward(module: Any, callers: Callers, *, widen: bool) -> Callable[..., Any]:
    """The forward of a copy of the module in evaluation mode, which shares its tensors."""
    if not hasattr(module, "training"):
        raise ModelError(
            "The TorchScript module is frozen, so its layers and parameters are lost. Give it as it was before "
            "torch.jit.freeze or optimize_for_inference."
        )
    duplicate, parts = _shallow_copy(module), dict(module.named_modules(remove_duplicate=False))
    for name, tensor in (
        (*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False))
        if widen
        else ()
    ):
        path, _, attribute = name.rpartition(".")
        _submodule(duplicate, path).setattr(attribute, widened(tensor))
    arguments = duplicate._get_method("forward").schema.arguments[1:]
    function = function_from_graph("forward", _marked_graph(duplicate, "forward", ""))

    def enter(path: str) -> None:
        callers.running = parts.get(path, module)

    def forward(*args: Any, **kwargs: Any) -> Any:
        token, outer = _ENTER.set(enter), callers.running
        enter("")
        try:
            # Below autograd, whole layers such as an LSTM reach the recorder in one piece.
            with nullcontext() if torch.is_grad_enabled() else below_autograd():
                return function(
                    duplicate, *args, *(kwargs.get(x.name, x.default_value) for x in arguments[len(args) :])
                )
        finally:
            _ENTER.reset(token)
            callers.running = outer

    return forward


def _shallow_copy(module: Any) -> Any:
    """A copy of the tree of modules in evaluation mode, which shares the tensors."""
    duplicate = copy.copy(module._c)
    duplicate.setattr("training", False)
    for name, child in module._modules.items():
        duplicate.setattr(name, _shallow_copy(child))
    return duplicate


def _submodule(module: Any, path: str) -> Any:
    return reduce(lambda parent, name: parent.getattr(name), filter(None, path.split(".")), module)


def _marked_graph(module: Any, method: str, path: str) -> Any:
    """The method's graph with the calls to submodules inlined, each between two `enter_module` ops."""
    graph = module._get_method(method).graph.copy()

    def enter(module_path: str) -> None:
        graph.insertNode(graph.create("onnxflops::enter_module", [graph.insertConstant(module_path)], 0))

    for node in graph.findAllNodes("prim::CallFunction"):
        # Compiled, this switch is always on, and a whole transformer layer becomes one op without an ONNX form.
        if node.inputsAt(0).node().s("name") == "get_fastpath_enabled":
            graph.setInsertPoint(node)
            node.output().replaceAllUsesWith(graph.insertConstant(False))
    for node in graph.findAllNodes("prim::CallMethod"):
        names: list[str] = []
        owner = node.inputsAt(0)
        while owner.node().kind() == "prim::GetAttr":
            names.insert(0, owner.node().s("name"))
            owner = owner.node().input()
        if owner.unique() != next(graph.inputs()).unique():
            continue
        callee, inner_path = _submodule(module, ".".join(names)), ".".join(filter(None, [path, *names]))
        if isinstance(callee, CompiledModule):
            graph.setInsertPoint(node)
            enter(inner_path)
            (result,) = graph.insertGraph(_marked_graph(callee, node.s("name"), inner_path), list(node.inputs()))
            enter(path)
            node.output().replaceAllUsesWith(result)
            node.destroy()
    return graph
