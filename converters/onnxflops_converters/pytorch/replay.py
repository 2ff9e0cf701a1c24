"""Run an fx graph node by node, on real or fake tensors. No code is generated from it."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from onnxflops_converters.pytorch.faults import stop_if_our_bug
from onnxflops_converters.pytorch.internals import HigherOrderOperator, higher_order_op, torch_check
from onnxflops_converters.pytorch.program import op_name
from onnxflops_converters.pytorch.recording.abstract import NoValueError
from onnxflops_converters.pytorch.recording.callers import ExportedModule
from onnxflops_converters.pytorch.recording.higher_order import IN_PYTHON, run_higher_order
from onnxflops_converters.pytorch.recording.recorder import Recorder
from onnxflops_ir.errors import ModelError

_CPU = torch.device("cpu")
_GRAD_MODE_BLOCK = higher_order_op("wrap_with_set_grad_enabled")
# These describe the sizes and the device of the export, and compute nothing.
_STALE_CHECKS = {torch.ops.aten._assert_tensor_metadata.default, torch.ops.aten._assert_async.msg}


class OpError(Exception):
    """An op refused its arguments."""


class Replay(torch.fx.Interpreter):  # type: ignore[misc]
    """`holder` has a `graph`, and its subgraphs as submodules. `modules` gives each node's."""

    def __init__(self, holder: Any, modules: Mapping[Any, ExportedModule], recorder: Recorder) -> None:
        super().__init__(holder, graph=holder.graph)
        self.extra_traceback = False
        self._modules, self._recorder = modules, recorder

    def _set_current_node(self, node: Any) -> AbstractContextManager[None]:
        return nullcontext()

    def run_node(self, node: Any) -> Any:
        self._recorder.tape.callers.running = module = self._modules[node]
        try:
            return super().run_node(node)
        except (OpError, ModelError, NoValueError):
            raise
        except Exception as error:
            stop_if_our_bug(error)
            op = op_name(node.target) if node.op == "call_function" else node.op
            raise OpError(f"{op} in '{'.'.join(module.path) or node.name}': {error}") from error

    def get_attr(self, target: str, args: Any, kwargs: Any) -> Any:
        found = self.fetch_attr(target)
        if not isinstance(found, torch.nn.Module):
            return found

        def subgraph(*operands: Any) -> Any:
            return Replay(found, self._modules, self._recorder).run(*operands, enable_io_processing=False)

        return subgraph

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if target in _STALE_CHECKS:
            return None
        if target is torch.ops.aten._assert_scalar.default:
            return torch_check(args[0], lambda: args[1])
        if target is _GRAD_MODE_BLOCK:
            with torch.set_grad_enabled(args[0] and self._recorder.tape.follows_gradients):
                return args[1](*args[2:])
        args, kwargs = torch.fx.node.map_aggregate((args, kwargs), lambda x: _CPU if isinstance(x, torch.device) else x)
        if isinstance(target, HigherOrderOperator) and target.name() in IN_PYTHON:
            return run_higher_order(target, args, kwargs)
        return target(*args, **kwargs)
