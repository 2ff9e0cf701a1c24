"""A TorchScript module as a program: its own interpreter runs it, and so resolves its control flow at our shapes."""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from contextvars import ContextVar
from functools import reduce
from typing import Any

import torch

from onnxflops_converters.common.errors import ConversionError
from onnxflops_converters.pytorch.arguments import Call
from onnxflops_converters.pytorch.program import NodeSource, Program, Tensors, coming_from, first_names
from onnxflops_converters.pytorch.tensors import named_results

# The interpreter calls no hooks, so an op of ours in the graph tells which module is running.
_SCOPE: ContextVar[ExitStack] = ContextVar("scope")
_LIBRARY = torch.library.Library("onnxflops", "FRAGMENT")
_LIBRARY.define("enter_module(str path) -> ()", alias_analysis="CONSERVATIVE")


def _enter_module(path: str) -> None:
    _SCOPE.get().close()
    _SCOPE.get().enter_context(coming_from(NodeSource(path)))


_LIBRARY.impl("enter_module", _enter_module, "CompositeImplicitAutograd")


def script_program(module: Any, call: Call) -> Program:
    if not hasattr(module, "training"):
        raise ConversionError(
            "The TorchScript module is frozen, so its layers and parameters are lost. Give it as it was before "
            "torch.jit.freeze or optimize_for_inference."
        )
    held = dict(_tensors(module))
    first = first_names(held.items())
    parameters = {first[name] for name, _ in module.named_parameters()}

    def traced_call(stored: Tensors, inputs: Tensors) -> Tensors:
        duplicate = _shallow_copy(module)
        for name in held:
            path, _, attribute = name.rpartition(".")
            _submodule(duplicate, path).setattr(attribute, stored[first[name]])
        forward = duplicate._get_method("forward")
        args, kwargs = call.bind(inputs)
        args += [kwargs.get(item.name, item.default_value) for item in forward.schema.arguments[1 + len(args) :]]
        function = torch._C._create_function_from_graph("forward", _marked_graph(duplicate, "forward", ""))
        with ExitStack() as scope, torch.jit.optimized_execution(False):
            _SCOPE.set(scope)
            return named_results(function(duplicate, *args))

    def run_module(inputs: Tensors, written: Collection[Any]) -> Tensors:
        args, kwargs = call.bind(inputs)
        with torch.jit.optimized_execution(False):
            return named_results(copy.deepcopy(module).cpu().eval()(*args, **kwargs))

    stored = {name: tensor for name, tensor in held.items() if first[name] == name}
    classes = {path: part.original_name for path, part in module.named_modules()}
    return Program(call.inputs, stored, parameters, traced_call, run_module, call.numbers, call.notes, classes)


def _tensors(module: Any) -> Iterator[tuple[str, Any]]:
    yield from module.named_parameters(remove_duplicate=False)
    yield from module.named_buffers(remove_duplicate=False)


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
        if isinstance(callee, torch._C.ScriptModule):
            graph.setInsertPoint(node)
            enter(inner_path)
            (result,) = graph.insertGraph(_marked_graph(callee, node.s("name"), inner_path), list(node.inputs()))
            enter(path)
            node.output().replaceAllUsesWith(result)
            node.destroy()
    return graph
